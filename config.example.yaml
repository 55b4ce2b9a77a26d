# Gearbox needs no config. Every key is optional, and the values that are not commented out are the defaults.
# Edits apply without a restart. `gearbox check` prints where Gearbox looks for this file, and validates it.
# docs/config.md lists every key.

listen:
  host: 127.0.0.1   # on a non-loopback address, every request needs the token
  port: 4327

routes:
  default:
    # Without `upstream`, requests go to DeepSeek with the client's API key.
    #upstream:
    #  provider: deepseek        # a catalogue entry: URLs, effort levels, image input, prices
    #  api_key_env: MY_KEY       # the environment variable that holds the API key
    #  model: deepseek-flash     # replaces the client's model
    #fallback: [local]           # routes to try after a connection error, 429 or 5xx

    #sections:
    #  - {name: language, order: 100, text: "Answer in English."}
    #  - {name: house-rules, order: 200, file: rules.md}

    gear:
      default: off               # off | fast | max; /gear or the dashboard overrides it for a session
      fast: {effort: inherit}    # `text` or `file` replaces a gear's prompt
      max: {effort: low}

    effort:                      # off minimal low medium high xhigh max
      default: inherit           # inherit uses the client's level
      min: off
      max: max

    intent:
      strategy: auto             # auto | inspect-first | direct | off
      #routes: {inspect-first: glm}

    vision:
      mode: auto                 # auto | text-only | multimodal | off
      reader: ocr                # or the name of a route to a multimodal model

    plans:
      mode: off                  # off | shadow | on

    learned:
      auto: false                # true runs paid trials while the route is idle

  # Define more routes here, or each in its own routes/NAME.yaml. The base URL path /r/NAME selects a route.
  #glm:
  #  upstream: {provider: zai, api_key_env: ZAI_API_KEY}
  #  match: ["glm-*"]            # requests for these models use this route instead of `default`

  #local:
  #  upstream:
  #    url: http://127.0.0.1:8000/v1
  #    protocols: [chat]         # Gearbox translates the other protocols
  #    model: my-model
  #  models:
  #    my-model: {images: false, efforts: [low, high]}
