# For a tag such as v0.1.0: pushes the image and the chart, and drafts a release with the
# packages, the kubectl plugin, its krew manifest and the SBOM.
#
# The repository's variable REGISTRY says where to push, as HOST/PATH. The login is the variable
# REGISTRY_USER with the secret REGISTRY_PASSWORD.
name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

defaults:
  run:
    shell: bash

jobs:
  check:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - name: Check the tag and the settings
        env:
          REGISTRY: ${{ vars.REGISTRY }}
        run: |
          : "${REGISTRY:?set this variable of the repository}"
          version=$(sed -n 's/^version = "\(.*\)"/\1/p' Cargo.toml)
          if [[ $GITHUB_REF_NAME != "v$version" ]]; then
            echo "The tag is $GITHUB_REF_NAME, and Cargo.toml has $version." >&2
            exit 1
          fi

  packages:
    needs: check
    strategy:
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm]
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/checkout@v4
      - name: Build the tarball and the Debian package
        run: |
          source scripts/lib.sh
          need_rust
          mkdir release
          cargo xtask dist | xargs cp -t release
      - uses: actions/upload-artifact@v4
        with:
          name: packages-${{ matrix.runner }}
          path: release

  plugin:
    needs: check
    strategy:
      matrix:
        include:
          - {platform: linux-amd64, runner: ubuntu-24.04, target: x86_64-unknown-linux-musl}
          - {platform: linux-arm64, runner: ubuntu-24.04-arm, target: aarch64-unknown-linux-musl}
          - {platform: darwin-amd64, runner: macos-14, target: x86_64-apple-darwin}
          - {platform: darwin-arm64, runner: macos-14, target: aarch64-apple-darwin}
          - {platform: windows-amd64, runner: windows-2022, target: x86_64-pc-windows-msvc}
    runs-on: ${{ matrix.runner }}
    env:
      TARGET: ${{ matrix.target }}
    steps:
      - uses: actions/checkout@v4
      - name: Install musl's compiler
        if: runner.os == 'Linux'
        run: |
          sudo apt-get update -qq
          sudo apt-get install -qq musl-tools
          echo "CC_${TARGET//-/_}=musl-gcc" >>"$GITHUB_ENV"
      - name: Build the plugin
        run: |
          rust=$(sed -n 's/^rust-version = "\([0-9.]*\)".*/\1/p' Cargo.toml)
          rustup toolchain install "$rust" --profile minimal --target "$TARGET" --no-self-update
          cargo "+$rust" build --release --locked --package kubectl-stallscope --target "$TARGET"
      - uses: actions/upload-artifact@v4
        with:
          name: plugin-${{ matrix.platform }}
          path: |
            target/*/release/kubectl-stallscope
            target/*/release/kubectl-stallscope.exe

  publish:
    needs: [packages, plugin]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    env:
      REGISTRY: ${{ vars.REGISTRY }}
    steps:
      - uses: actions/checkout@v4
      - uses: docker/setup-buildx-action@v3
      - uses: azure/setup-helm@v4
      - uses: actions/download-artifact@v4
        with:
          pattern: packages-*
          path: release
          merge-multiple: true
      - uses: actions/download-artifact@v4
        with:
          pattern: plugin-*
          path: target/plugins

      - name: Pack the plugin, and write its krew manifest
        run: scripts/pack-plugin target/plugins release "$GITHUB_REF_NAME" "$GITHUB_SERVER_URL/$GITHUB_REPOSITORY"

      - name: Log in
        env:
          LOGIN: ${{ vars.REGISTRY_USER }}
          PASSWORD: ${{ secrets.REGISTRY_PASSWORD }}
        run: |
          docker login "${REGISTRY%%/*}" --username "$LOGIN" --password-stdin <<<"$PASSWORD"
          helm registry login "${REGISTRY%%/*}" --username "$LOGIN" --password-stdin <<<"$PASSWORD"

      # From the lock file: a scan of the image would find one binary, and none of its crates.
      - name: Make the SBOM
        uses: anchore/sbom-action@v0
        with:
          file: Cargo.lock
          format: spdx-json
          output-file: release/stallscope.spdx.json
          upload-artifact: false
          upload-release-assets: false

      - name: Build and push the image
        run: |
          docker buildx build --push --platform linux/amd64,linux/arm64 \
            --file deploy/docker/Dockerfile --build-arg "STALLSCOPE_REVISION=${GITHUB_SHA::12}" \
            --label "org.opencontainers.image.source=$GITHUB_SERVER_URL/$GITHUB_REPOSITORY" \
            --label "org.opencontainers.image.revision=$GITHUB_SHA" \
            --tag "$REGISTRY/stallscope:${GITHUB_REF_NAME#v}" .

      - name: Package and push the chart
        run: |
          chart=deploy/helm/stallscope
          sed -i "s|^  repository: stallscope$|  repository: $REGISTRY/stallscope|" $chart/values.yaml
          helm lint --strict $chart
          version=${GITHUB_REF_NAME#v}
          helm package $chart --version "$version" --app-version "$version" --destination release
          helm push "release/stallscope-$version.tgz" "oci://$REGISTRY/charts"

      - name: Draft the release
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          sums=$(cd release && sha256sum -- *)
          echo "$sums" >release/SHA256SUMS
          gh release create "$GITHUB_REF_NAME" --draft --verify-tag --generate-notes release/*
