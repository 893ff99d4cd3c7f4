# Builds the binaries and wheels. A version tag also puts them in a draft release, which a
# maintainer publishes. Nothing is uploaded to a package index.
name: release

on:
  push:
    tags: ["v[0-9]*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  command:
    strategy:
      fail-fast: false
      matrix:
        include:
          - { runner: ubuntu-24.04, target: x86_64-unknown-linux-gnu }
          - { runner: ubuntu-24.04-arm, target: aarch64-unknown-linux-gnu }
          - { runner: macos-15-intel, target: x86_64-apple-darwin }
          - { runner: macos-15, target: aarch64-apple-darwin }
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false

      # Kinesis is included, because nobody can add a feature to a binary later.
      - name: Build the wheel
        uses: PyO3/maturin-action@v1
        with:
          target: ${{ matrix.target }}
          args: --release --features kinesis --out dist
          rust-toolchain: stable
          manylinux: "2_28"
          # The built-in OpenSSL needs Perl modules that the manylinux image lacks.
          before-script-linux: dnf install -y perl-core zlib-devel

      - name: Install the wheel and run an experiment
        run: |
          python3 -m venv "$RUNNER_TEMP/venv"
          "$RUNNER_TEMP/venv/bin/pip" install --no-index dist/*.whl
          cd "$RUNNER_TEMP"
          test "$GITHUB_REF_TYPE" != tag || test "$(venv/bin/faultdeck --version)" = "faultdeck ${GITHUB_REF_NAME#v}"
          venv/bin/faultdeck run duplicates --demo hardened

      - name: Pack the same binary as an archive
        env:
          TARGET: ${{ matrix.target }}
        run: |
          archive=$RUNNER_TEMP/faultdeck-$TARGET
          mkdir "$archive" "$RUNNER_TEMP/out"
          cp "$RUNNER_TEMP/venv/bin/faultdeck" LICENSE README.md "$archive"
          tar -czf "$RUNNER_TEMP/out/faultdeck-$TARGET.tar.gz" -C "$RUNNER_TEMP" "faultdeck-$TARGET"
          cp dist/*.whl "$RUNNER_TEMP/out"

      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.target }}
          path: ${{ runner.temp }}/out
          if-no-files-found: error

  python-package:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - run: pipx run build --wheel --outdir dist python
      - uses: actions/upload-artifact@v4
        with:
          name: python-package
          path: dist
          if-no-files-found: error

  draft:
    if: github.ref_type == 'tag'
    needs: [command, python-package]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v5
        with:
          merge-multiple: true
      - name: Create the draft release
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
        run: |
          sha256sum faultdeck* >SHA256SUMS
          gh release create "$GITHUB_REF_NAME" --draft --verify-tag --title "$GITHUB_REF_NAME" faultdeck* SHA256SUMS
