Image:
  Os: alinux2023
HeadNode:
  InstanceType: t3.large
  Networking:
    SubnetId: subnet-0123456a
  CustomActions:
    OnNodeConfigured:
      Script: s3://site/setup.sh
      Args: ["${HOME}", "Zürich \"a\" $(id)"]
Scheduling:
  Scheduler: slurm
  SlurmQueues:
    - Name: main
      Networking:
        SubnetIds: [subnet-0123456a]
      ComputeResources:
        - Name: small
          InstanceType: c6i.large
          MinCount: 2
          MaxCount: 10
SharedStorage:
  - {Name: scratch, MountDir: /scratch, StorageType: FsxLustre, FsxLustreSettings: {StorageCapacity: 1200}}
  - {Name: kept, MountDir: /kept, StorageType: Ebs, EbsSettings: {DeletionPolicy: Retain}}
  - {Name: site, MountDir: /site, StorageType: Efs, EfsSettings: {FileSystemId: fs-0123456a}}
