"""The bundled configs of runs and studies, which `--config=NAME` and `conjax.load_config` select by name."""
