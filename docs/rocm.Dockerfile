# Adds stepbench to an image that has a ROCm torch. CI does not build it. See machine.md.
#
# From the top of the checkout:
#   docker build -f docs/rocm.Dockerfile --build-arg BASE_IMAGE=YOUR_IMAGE -t stepbench-rocm .
# The image's `python3` must be 3.10 or newer, with ROCm builds of torch (2.9 or newer) and torchvision.
ARG BASE_IMAGE
FROM ${BASE_IMAGE}

WORKDIR /opt/stepbench
COPY pyproject.toml requirements.txt README.md pytest.ini conftest.py test_bench.py test_sanity.py ./
COPY src src
COPY models models
# pip would replace a torch that is too old with a CUDA build. Fail if it has.
RUN python3 -m pip install --no-cache-dir . \
    && python3 -c "import sys, torch; sys.exit(0 if torch.version.hip else 'torch is not a ROCm build')"

WORKDIR /results
ENTRYPOINT ["python3", "-m", "stepbench"]
CMD ["doctor"]
