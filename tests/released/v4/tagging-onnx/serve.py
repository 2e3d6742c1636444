"""Serves the model in this folder over HTTP. It needs what requirements-server.txt lists.

    curl localhost:8000/predict -d '["My favourite tea."]'

If TFBERT_API_KEY is set, a request needs the header `Authorization: Bearer KEY`.
"""

from pathlib import Path

from tfbert_serving.server.launch import main

if __name__ == "__main__":
    main(Path(__file__).parent, __doc__)
