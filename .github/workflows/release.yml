# Publishes the relay mode's worker image for each release tag. The image includes cuzk's licence files.
# The node image is not published, since Curio includes code under a licence that is not open source.
#
# Set the variable IMAGE_NAME (such as registry.example.com/owner/cuzk), and the secrets REGISTRY_USER and REGISTRY_TOKEN.
name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  image:
    name: Publish the worker image
    runs-on: ubuntu-24.04
    timeout-minutes: 180
    environment: release
    env:
      IMAGE_NAME: ${{ vars.IMAGE_NAME }}
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version-file: .python-version
      - name: Free disk space for the CUDA toolkit
        run: sudo rm -rf /usr/local/lib/android /usr/share/dotnet
      - name: Install vastfleet
        run: pip install --only-binary ":all:" -r requirements.txt .
      - name: Log in to the registry
        env:
          REGISTRY_USER: ${{ secrets.REGISTRY_USER }}
          REGISTRY_TOKEN: ${{ secrets.REGISTRY_TOKEN }}
        run: docker login --username "$REGISTRY_USER" --password-stdin "${IMAGE_NAME%%/*}" <<< "$REGISTRY_TOKEN"
      - name: Build and push
        run: vastfleet image build --push "$IMAGE_NAME:${GITHUB_REF_NAME#v}"
