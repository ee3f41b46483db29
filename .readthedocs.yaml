version: 2

build:
  os: ubuntu-24.04
  tools:
    python: "3.13"
  jobs:
    install:
      - pip install tox tox-uv
    build:
      html:
        - UV_TORCH_BACKEND=cpu tox -e build_docs -- "$READTHEDOCS_OUTPUT/html"
