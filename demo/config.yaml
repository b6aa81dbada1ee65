# Relative paths start at this file's folder.
metadata: metadata.yaml
interval: 1s
paths: {etc: etc/parallelcluster, scripts: opt/scripts, pyenv: opt/pyenv, chef: etc/chef, cfn: etc/cfn,
        state: var/lib, log: var/log, run: var/run, systemd: etc/systemd}
