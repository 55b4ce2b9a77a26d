# mkdir -p config && docker compose up --build -d && docker compose logs
name: gearbox
services:
  gearbox:
    build: .
    image: gearbox
    restart: unless-stopped
    ports:
      - "127.0.0.1:4327:4327"
    volumes:
      - ./config:/etc/gearbox # a folder, because a file mounted alone misses most editors' saves
      - data:/data
    # Each variable that a route names in `api_key_env`. Without a value, it is taken from your shell.
    #environment:
    #  - ZAI_API_KEY
    stop_grace_period: 10m # open streams finish; an idle Gearbox stops at once
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]

volumes:
  data:
