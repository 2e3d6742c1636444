# docker build -t model . && docker run -p 127.0.0.1:8000:8000 -e TFBERT_API_KEY model
FROM python:3.12-slim
ENV PYTHONUNBUFFERED=1 PYTHONDONTWRITEBYTECODE=1
WORKDIR /model
COPY requirements.txt requirements-server.txt ./
RUN pip install --no-cache-dir -r requirements-server.txt
COPY --chown=10001:10001 tfbert_serving tfbert_serving
COPY --chown=10001:10001 serve.py export.json model.onnx tokenizer.json familiar.npz ./
USER 10001:10001
EXPOSE 8000
HEALTHCHECK CMD ["python", "-c", "import urllib.request as r; r.urlopen('http://127.0.0.1:8000/health')"]
ENTRYPOINT ["python", "serve.py", "--host", "0.0.0.0"]
