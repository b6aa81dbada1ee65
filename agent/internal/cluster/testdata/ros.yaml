ROSTemplateFormatVersion: 2015-09-01
Parameters:
  Login: {Type: String, MinLength: 8}
  Nodes: {Type: Number, Default: 2}
  Note: {Type: String, Default: First words}
Resources:
  Hpc:
    Type: ALIYUN::EHPC::Cluster
    Properties:
      Name: !Join ["-", [hpc, !Ref ALIYUN::StackName]]
      Description: !Ref Note
      OsTag: CentOS_7.6_64
      VSwitchId: vsw-0a
      Password: !Ref Login
      EcsOrderComputeCount: !Ref Nodes
      EcsOrderComputeInstanceType: ecs.c6.xlarge
      EcsOrderLoginCount: 1
      EcsOrderLoginInstanceType: ecs.g6.large
      EcsOrderManagerInstanceType: ecs.g6.large
