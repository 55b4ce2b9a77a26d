"""The application that users run: the commands, the server's composition root, the dashboard and trials."""
