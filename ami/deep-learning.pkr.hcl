# One node: Ubuntu 24.04, NVIDIA's driver, HPCC Systems and this bundle. See ami/README.md.

packer {
  required_version = ">= 1.11"
  required_plugins {
    amazon = {
      source  = "github.com/hashicorp/amazon"
      version = "= 1.8.2"
    }
  }
}

variable "region" {
  type = string
}

variable "ubuntu_ami" {
  type        = string
  description = "The ID of one of Canonical's Ubuntu 24.04 server images for amd64, in that region"
}

variable "platform_url" {
  type        = string
  description = "The platform's package for Ubuntu 24.04 (noble) on amd64"
  validation {
    condition     = can(regex("^https://[^'\\s]+$", var.platform_url))
    error_message = "Expected an https:// address."
  }
}

variable "platform_sha256" {
  type        = string
  description = "That package's SHA-256"
  validation {
    condition     = can(regex("^[0-9a-fA-F]{64}$", var.platform_sha256))
    error_message = "Expected 64 hexadecimal digits."
  }
}

variable "profile" {
  type    = string
  default = "current"
  validation {
    condition     = contains(["current", "p3"], var.profile)
    error_message = "Expected current (G4dn, G5, G6, P4d, P5) or p3."
  }
}

variable "data_sets" {
  type        = string
  default     = "all"
  description = "Names from `hpcc-dl datasets list`, with spaces between"
}

variable "subnet_id" {
  type        = string
  default     = null
  description = "A public subnet to build in, for an account that has no default VPC"
}

locals {
  profiles = {
    # The A100s and H100s of P4d and P5 reach each other through the fabric manager.
    current = { driver = "580-server-open", fabric_manager = "yes", torch = "cu130" }
    # A V100 has no open kernel modules, no driver after 580, and no CUDA 13.
    p3 = { driver = "580-server", fabric_manager = "no", torch = "cu126" }
  }
  profile = local.profiles[var.profile]
  started = formatdate("YYYYMMDD-hhmmss", timestamp())
  archive = "/tmp/hpcc-dl-${uuidv4()}.tar"
}

source "amazon-ebs" "node" {
  region       = var.region
  subnet_id    = var.subnet_id
  ami_name     = "hpcc-deep-learning-${var.profile}-${local.started}"
  imds_support = "v2.0"

  # The driver's modules come ready-built, so building needs no GPU.
  instance_type = "m6i.xlarge"

  # The ID pins the image. The rest refuses one that is not Canonical's 24.04.
  source_ami_filter {
    owners = ["099720109477"]
    filters = {
      image-id = var.ubuntu_ami
      name     = "ubuntu/images/hvm-ssd-gp3/ubuntu-noble-24.04-amd64-server-*"
    }
  }

  launch_block_device_mappings {
    device_name           = "/dev/sda1"
    volume_type           = "gp3"
    volume_size           = 60
    encrypted             = true
    delete_on_termination = true
  }

  metadata_options {
    http_endpoint               = "enabled"
    http_tokens                 = "required"
    http_put_response_hop_limit = 1
  }

  ssh_username                              = "ubuntu"
  temporary_key_pair_type                   = "ed25519"
  associate_public_ip_address               = true
  temporary_security_group_source_public_ip = true
}

build {
  sources = ["source.amazon-ebs.node"]

  # Only what is committed goes into the image, and no stray file of the checkout's.
  provisioner "shell-local" {
    inline = ["git -C '${path.root}/..' archive --prefix=DeepLearning/ --output=${local.archive} HEAD"]
  }

  provisioner "file" {
    source      = local.archive
    destination = "/tmp/DeepLearning.tar"
    generated   = true
  }

  provisioner "shell-local" {
    inline = ["rm ${local.archive}"]
  }

  provisioner "shell" {
    inline = [
      "cloud-init status --wait || [ $? = 2 ]", # 2 means that it ended with warnings
      "tar -x -f /tmp/DeepLearning.tar -C /usr/local/src --no-same-permissions",
      "/usr/local/src/DeepLearning/ami/provision.sh all",
    ]
    env = {
      DRIVER          = local.profile.driver
      FABRIC_MANAGER  = local.profile.fabric_manager
      TORCH           = local.profile.torch
      PLATFORM_URL    = var.platform_url
      PLATFORM_SHA256 = var.platform_sha256
      DATA_SETS       = var.data_sets
    }
    execute_command = "sudo -H env {{ .Vars }} sh -e {{ .Path }}"
  }
}
