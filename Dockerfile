FROM python:3.12-slim

# PyPI's torch includes CUDA, so this one image serves every profile of docker-compose.yml.
COPY . /src
RUN pip install --no-cache-dir -c /src/constraints.txt "/src[nwb]" \
    && rm -r /src \
    && useradd --uid 10001 --create-home refh \
    && install -d -o refh -g refh /models /streams /scratch

# The first start compiles the step, and keeps it here.
ENV NUMBA_CACHE_DIR=/scratch/numba
USER 10001
WORKDIR /streams
EXPOSE 8000
HEALTHCHECK --interval=5s --start-period=120s \
    CMD ["python", "-c", "import urllib.request as u; u.urlopen('http://127.0.0.1:8000/readyz')"]
# This address needs REFH_API_KEY.
CMD ["python", "-m", "service", "/models", "--host", "0.0.0.0"]
