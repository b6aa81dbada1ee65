# An EC2 Image Builder component for x86_64 and arm64 images, RPM or DEB based. Upload the files of
# dist/ to a folder in S3 that the build instance's role can read, and pass that folder as Packages.
name: hpc-agent
description: Installs hpc-agent and puts it in place of the CloudFormation helpers.
schemaVersion: 1.0

parameters:
  - Packages:
      type: string
      description: The folder with the packages and SHA256SUMS, as s3://bucket/prefix
  - Version:
      type: string
      default: 0.1.0
      description: The version of hpc-agent
  - Helpers:
      type: string
      default: native
      description: native for links to hpc-agent, python for AWS's tools

phases:
  - name: build
    steps:
      - name: Download
        action: S3Download
        inputs:
          - source: "{{ Packages }}/*"
            destination: /var/cache/hpc-agent-packages/
      - name: Install
        action: ExecuteBash
        inputs:
          commands:
            - |
              set -euo pipefail
              # Quoted here-documents keep the parameters from being read as shell.
              read -r version <<'PARAMETER'
              {{ Version }}
              PARAMETER
              read -r helpers <<'PARAMETER'
              {{ Helpers }}
              PARAMETER
              cd /var/cache/hpc-agent-packages
              if [ -e /etc/debian_version ]; then
                package="hpc-agent_${version}-1_$(dpkg --print-architecture).deb"
                install=(dpkg --install)
              else
                package="hpc-agent-${version}-1.$(uname -m).rpm"
                install=(rpm --upgrade --replacepkgs)
              fi
              grep -F "  $package" SHA256SUMS | sha256sum --check
              "${install[@]}" "$package"
              cd /
              rm -r /var/cache/hpc-agent-packages
              /usr/bin/hpc-agent install --helpers "$helpers"

  - name: validate
    steps:
      - name: ToolsStart
        action: ExecuteBash
        inputs:
          commands:
            - |
              set -eu
              . /etc/parallelcluster/pcluster_cookbook_environment.sh
              "$CFN_BOOTSTRAP_VIRTUALENV_PATH/cfn-init" --help
