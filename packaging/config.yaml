# Settings of hpc-agent. Every key is optional: remove the # before those you
# need, and before their section's name. Flags outrank this file, which outranks
# /etc/chef/dna.json and what the image holds. A duration is 90s, 30m or plain
# seconds. `hpc-agent doctor` checks a change, and `systemctl reload hpc-agent`
# applies it; new paths need a restart.
version: 1

#region: us-east-1       # default: dna.json, the AWS environment, then
                         # instance metadata
#timeout: 30m            # for the bootstrap, and for each pass over the hooks;
                         # default: the cluster's bootstrap timeout, else 30m
#interval: 60s           # between polls; default: cfn-hup.conf's, else 60s
#loop: auto              # who runs the hooks. auto: the loop that
                         # ParallelCluster starts, elsewhere hpc-agent.service;
                         # service: always hpc-agent.service; off: nobody
#max_retries: 0          # after so many retries, leave a failing hook until
                         # new metadata arrives; 0 is no limit
#metadata: ""            # a file or s3:// URL in place of CloudFormation
#node_id: ""             # default: the instance id, or off EC2 the machine id
                         # and the host name
#metrics_file: ""        # a *.prom file in the folder of node_exporter's
                         # textfile collector

#updates:
#  configsets: []        # keep these applied, and take back what a version
                         # drops; $queue is the set named after the node's queue
#  when: idle            # on a Slurm compute node, never while it has a job;
                         # or now
#  on_failure: hold      # keep jobs off a node that a failed update has left
                         # changed; or release. Set here, hold covers every hook
#  settle: 10s           # how long services and checks must stay well before
                         # an update counts; 0 looks once
#  reboot: false         # whether a machine that is no Slurm compute node may
                         # reboot for an update
#  journal_limit: 1GiB   # the most that is kept of what updates replace

# What `once` and `run` apply, and where they signal the outcome.
#init:
#  stack: ""
#  resource: ""
#  configsets: [default]
#  signal: ""            # a logical resource id or a wait condition's URL
#  role: ""              # the instance role to call CloudFormation with
#  url: ""               # CloudFormation's endpoint

# How `install` sets up the cfn-* tools. With this section, the service also
# installs at boot if the image lacks them.
#install:
#  helpers: python       # python: AWS's tools; native: links to hpc-agent
#  version: 2.0-33       # the release of AWS's tools; default: the one that
                         # the image names, else this
#  source: ""            # their archive: an https or s3 URL, or a file;
                         # default: the region's bucket
#  sha256: ""            # refuse any other archive; plain http needs this
#  python: ""            # an existing interpreter to use
#  python_version: 3.12.8
#  link_dirs: []         # more places for native links, such as /opt/aws/bin
#  timer: replace        # or keep: leave ParallelCluster's update timer alone
                         # (3.15 and later)

#paths:
#  etc: /etc/parallelcluster
#  scripts: /opt/parallelcluster/scripts
#  pyenv: /opt/parallelcluster/pyenv
#  chef: /etc/chef
#  cfn: /etc/cfn
#  state: /var/lib       # holds hpc-agent/, cfn-hup/ and cfn-init/
#  log: /var/log
#  run: /var/run
#  systemd: /etc/systemd/system

#fleet:
#  doorbell: "off"       # or auto, or a shared file: ask CloudFormation when
                         # that file changes
#  safety_interval: 10m  # ask this often in any case; as often, look for drift
                         # and refresh the report and metrics_file
#  reports: ""           # where this node reports to `fleet status`: a shared
                         # folder, s3://bucket/prefix, or auto for
                         # ParallelCluster's share
