name: test
on: [push, pull_request]
permissions:
  contents: read
jobs:
  test:
    strategy:
      fail-fast: false
      matrix:
        include:
          - { os: ubuntu-latest, python: "3.11" }
          - { os: ubuntu-latest, python: "3.14" }
          - { os: macos-latest, python: "3.13" }
          - { os: windows-latest, python: "3.13" }
    runs-on: ${{ matrix.os }}
    timeout-minutes: 45
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      - run: python -m venv .venv
      - name: Install the CPU build of torch
        if: runner.os == 'Linux'
        run: .venv/bin/python -m pip install torch --index-url https://download.pytorch.org/whl/cpu
      - run: make test
        if: runner.os != 'Windows'
      - name: Test without make
        if: runner.os == 'Windows'
        run: |
          .venv/Scripts/python -m pip install --editable '.[test]'
          .venv/Scripts/python -m pytest --numprocesses 2 --dist loadfile
      - run: make lint
        if: matrix.python == '3.11'
