# MLflow, PostgreSQL and MinIO on one machine. See docs/deploy.md.
name: slidegate

x-s3-keys: &s3-keys
  AWS_ACCESS_KEY_ID: ${AWS_ACCESS_KEY_ID:?see docs/deploy.md}
  AWS_SECRET_ACCESS_KEY: ${AWS_SECRET_ACCESS_KEY:?see docs/deploy.md}

services:
  mlflow:
    image: ${SLIDEGATE_IMAGE:-slidegate:0.2.0}
    command: [python, /opt/slidegate/infra/mlflow/serve.py, --host=0.0.0.0, --workers=2]
    environment:
      <<: *s3-keys
      AWS_ENDPOINT_URL: http://minio:9000
      MLFLOW_ARTIFACTS_DESTINATION: s3://mlflow
      MLFLOW_AUTH_ADMIN_PASSWORD: ${MLFLOW_AUTH_ADMIN_PASSWORD:?see docs/deploy.md}
      MLFLOW_FLASK_SERVER_SECRET_KEY: ${MLFLOW_FLASK_SERVER_SECRET_KEY:?see docs/deploy.md}
      MLFLOW_PIPELINE_PASSWORD: ${MLFLOW_PIPELINE_PASSWORD:?see docs/deploy.md}
      MLFLOW_SERVER_ALLOWED_HOSTS: localhost:*,127.0.0.1:*
      PGDATABASE: mlflow
      PGHOST: postgres
      PGPASSWORD: ${PGPASSWORD:?see docs/deploy.md}
      PGUSER: mlflow
    ports: ["127.0.0.1:5000:5000"]
    healthcheck:
      test: [CMD, wget, --quiet, --output-document=-, "http://127.0.0.1:5000/health"]
      start_period: 2m
    depends_on:
      minio: {condition: service_started}
      postgres: {condition: service_healthy}
    restart: unless-stopped

  postgres:
    image: docker.io/library/postgres:18
    environment:
      POSTGRES_PASSWORD: ${PGPASSWORD:?see docs/deploy.md}
      POSTGRES_USER: mlflow
    volumes: ["postgres:/var/lib/postgresql"]
    healthcheck:
      test: [CMD, pg_isready, --host=127.0.0.1, --username=mlflow]
      interval: 5s
      start_period: 1m
    restart: unless-stopped

  minio:
    image: quay.io/minio/minio:RELEASE.2025-09-07T16-13-09Z
    entrypoint: [sh, /start-minio.sh, /data/buckets]
    environment: *s3-keys
    volumes:
      - minio:/data
      - ./kubernetes/overlays/development/start-minio.sh:/start-minio.sh:ro
    ports: ["127.0.0.1:9000:9000"]
    restart: unless-stopped

volumes:
  minio:
  postgres:
