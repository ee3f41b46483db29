name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

env:
  # The runners have no GPU, and the CUDA builds of PyTorch take several gigabytes.
  UV_TORCH_BACKEND: cpu
  PIP_EXTRA_INDEX_URL: https://download.pytorch.org/whl/cpu

jobs:
  tox:
    name: ${{ matrix.toxenv }} on ${{ matrix.os || 'ubuntu' }}
    runs-on: ${{ matrix.os || 'ubuntu' }}-latest
    timeout-minutes: 30
    strategy:
      fail-fast: false
      matrix:
        include:
          - { python: "3.11", toxenv: py311 }
          - { python: "3.13", toxenv: py313 }
          - { python: "3.13", toxenv: py313, os: macos }
          - { python: "3.13", toxenv: py313, os: windows }
          - { python: "3.11", toxenv: oldestdeps }
          - { python: "3.11", toxenv: manual }
          - { python: "3.11", toxenv: codestyle }
          - { python: "3.13", toxenv: build_docs }
          - { python: "3.11", toxenv: install }
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      - run: pip install tox tox-uv
      - run: tox -e ${{ matrix.toxenv }}
