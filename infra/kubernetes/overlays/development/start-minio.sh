#!/bin/sh
# Usage: start-minio.sh FOLDER [OPTION...]
set -eu

# Without keys MinIO would start with its well-known ones.
export MINIO_ROOT_USER="${AWS_ACCESS_KEY_ID:?is missing. See docs/deploy.md.}"
export MINIO_ROOT_PASSWORD="${AWS_SECRET_ACCESS_KEY:?is missing. See docs/deploy.md.}"
export MINIO_BROWSER=off MINIO_UPDATE=off

folder=$1
shift
# On a single drive, a folder is a bucket.
mkdir -p "$folder/slidegate" "$folder/mlflow"
exec minio server --certs-dir "$folder/.certs" "$@" "$folder"
