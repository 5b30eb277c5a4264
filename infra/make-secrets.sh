#!/usr/bin/env bash
# Writes random passwords into a new folder that only you can read.
set -euo pipefail
folder=${1:?Usage: make-secrets.sh NEW_FOLDER}

umask 077
# This fails if it exists: the database would not know new passwords.
mkdir -- "$folder"
echo '*' > "$folder/.gitignore"

random() { od -An -N"$1" -tx1 -v /dev/urandom | tr -d ' \n'; }
pipeline_password=$(random 20)

cat > "$folder/server.env" << END
PGPASSWORD=$(random 20)
MLFLOW_AUTH_ADMIN_PASSWORD=$(random 20)
MLFLOW_FLASK_SERVER_SECRET_KEY=$(random 32)
MLFLOW_PIPELINE_PASSWORD=$pipeline_password
END
cat > "$folder/pipeline.env" << END
MLFLOW_TRACKING_USERNAME=pipeline
MLFLOW_TRACKING_PASSWORD=$pipeline_password
END
cat > "$folder/s3.env" << END
AWS_ACCESS_KEY_ID=$(random 10)
AWS_SECRET_ACCESS_KEY=$(random 20)
END
