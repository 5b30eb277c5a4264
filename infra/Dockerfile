# One image for the pipeline's steps, Ray's pods, the MLflow server and Slurm jobs.
# PyTorch's wheels bring CUDA, so a GPU needs only its node's driver.
# The base is Debian or Ubuntu with Python 3.11 or later.
ARG BASE_IMAGE=docker.io/library/python:3.11-slim-bookworm

# Apart, so that only a change of dependencies installs them again.
FROM ${BASE_IMAGE} AS requirements
COPY pyproject.toml /
RUN python3 -c "import tomllib; \
project = tomllib.load(open('/pyproject.toml', 'rb'))['project']; \
print(*project['dependencies'], *project['optional-dependencies']['server'], sep='\n')" \
    > /requirements.txt

FROM ${BASE_IMAGE}

# KubeRay's probes call wget, and its commands may run in a login shell, which resets PATH.
# Without the file in the home folder, Ray asks cloud metadata addresses about the machine.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends wget \
    && rm -rf /var/lib/apt/lists/* \
    && echo 'PATH=/opt/venv/bin:$PATH' > /etc/profile.d/slidegate.sh \
    && useradd --uid 1000 --user-group --create-home slidegate \
    && echo '{}' > /home/slidegate/ray_bootstrap_config.yaml \
    && python3 -m venv /opt/venv

# The lock file gives every version; what only developers need is left out. pip compiles bytecode.
COPY --from=requirements /requirements.txt /opt/slidegate/
COPY requirements.lock /opt/slidegate/
RUN /opt/venv/bin/pip install --no-cache-dir \
    --requirement /opt/slidegate/requirements.txt --constraint /opt/slidegate/requirements.lock

COPY . /opt/slidegate/
RUN /opt/venv/bin/pip install --no-cache-dir --no-deps /opt/slidegate \
    && chmod -R a+rX /opt/slidegate

# PyTorch would build some GPU kernels at first use, with a C compiler that is not here.
ENV PATH=/opt/venv/bin:$PATH \
    PYTHONUNBUFFERED=1 \
    RAY_USAGE_STATS_ENABLED=0 \
    RAY_USAGE_STATS_REPORT_URL=disabled:// \
    TORCH_DISABLE_NATIVE_JIT=1
USER 1000:1000
WORKDIR /home/slidegate
CMD ["slidegate", "--help"]
