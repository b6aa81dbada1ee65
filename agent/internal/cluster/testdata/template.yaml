AWSTemplateFormatVersion: 2010-09-09
Description: Cluster in Zürich
Parameters:
  Name: {Type: String, Default: inner}
  Nodes: {Type: Number, Default: 10, MaxValue: 100}
  Subnet: {Type: String}
  Secret: {Type: String, NoEcho: true, Default: first-secret}
Resources:
  Provider:
    Type: AWS::CloudFormation::Stack
    Properties:
      TemplateURL: !Sub https://${AWS::Region}-aws-parallelcluster.s3.${AWS::Region}.${AWS::URLSuffix}/parallelcluster/3.14.0/templates/custom_resource/cluster.yaml
  Cluster:
    Type: Custom::PclusterCluster
    Properties:
      ServiceToken: !GetAtt Provider.Outputs.ServiceToken
      ClusterName: !Ref Name
      ClusterConfiguration: &configuration
        Image: {Os: alinux2023}
        HeadNode: {InstanceType: t3.large, Networking: {SubnetId: !Ref Subnet}}
        Tags: [{Key: site, Value: !Ref Secret}]
        Scheduling:
          Scheduler: slurm
          SlurmQueues:
            - Name: main
              Networking: {SubnetIds: [!Ref Subnet]}
              ComputeResources: [{Name: small, InstanceType: c6i.large, MaxCount: !Ref Nodes}]
