# Adds hpc-agent to an official ParallelCluster image. After `make packages`:
#
#   packer init packaging/hpc-agent.pkr.hcl
#   packer build -var region=eu-west-1 -var source_ami=ami-... \
#     -var package=dist/hpc-agent-0.1.0-1.x86_64.rpm packaging/hpc-agent.pkr.hcl
#
# For Ubuntu give the .deb and ssh_username=ubuntu; for arm64, a Graviton instance_type.

packer {
  required_plugins {
    amazon = {
      source  = "github.com/hashicorp/amazon"
      version = "~> 1"
    }
  }
}

variable "region" {
  type = string
}

variable "source_ami" {
  type        = string
  description = "An image from `pcluster list-official-images`"
}

variable "package" {
  type        = string
  description = "The .rpm or .deb file for that image"
}

variable "instance_type" {
  type    = string
  default = "c6i.large"
}

variable "ssh_username" {
  type    = string
  default = "ec2-user"
}

source "amazon-ebs" "node" {
  region        = var.region
  source_ami    = var.source_ami
  instance_type = var.instance_type
  ssh_username  = var.ssh_username
  ami_name      = "hpc-agent-${formatdate("YYYYMMDD-hhmmss", timestamp())}"
}

build {
  sources = ["source.amazon-ebs.node"]

  provisioner "file" {
    source      = var.package
    destination = "hpc-agent.package"
  }

  provisioner "shell" {
    # Given to sh, the script also runs where /tmp is mounted noexec.
    execute_command = "sudo sh -e '{{ .Path }}'"
    inline = [
      "if [ -e /etc/debian_version ]; then dpkg --install hpc-agent.package; else rpm --upgrade hpc-agent.package; fi",
      "rm hpc-agent.package",
      "/usr/bin/hpc-agent install --helpers native",
    ]
  }
}
