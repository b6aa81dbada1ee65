# Each function that plan works out, used rightly inside Init.
Parameters:
  Site: {Type: String}
  Share: {Type: String, Default: /shared}
  Servers: {Type: CommaDelimitedList, Default: "a,b"}
  Port: {Type: Number, Default: 8080}
Mappings:
  Sizes:
    small: {workers: "2", packages: [git, make]}
Conditions:
  IsLab: !Equals [!Ref Site, lab]
Resources:
  Bucket:
    Type: AWS::S3::Bucket
  Node:
    Type: AWS::EC2::Instance
    Metadata:
      AWS::CloudFormation::Init:
        configSets:
          default: [config]
        config:
          files:
            /etc/example/site.conf:
              content: !Sub "site=${Site}\nbucket=${Bucket.Arn}\n"
              mode: "000644"
            /etc/example/servers.conf:
              content: !Join ["\n", !Ref Servers]
              mode: "000644"
            /etc/example/port:
              content:
                Fn::Base64: !Sub "${Port}"
              mode: "000644"
          commands:
            scratch:
              command: !Sub "echo ${!DIR:-${Share}}/tmp"
            first:
              command: !Sub
                - "echo ${First} ${AWS::Region}"
                - First: !Select [0, !Split [/, !Ref Share]]
            workers:
              command: echo "$WORKERS $ROLE"
              env:
                WORKERS: !FindInMap [Sizes, small, workers]
                ROLE: !If [IsLab, !Ref Site, !GetAtt Bucket.DomainName]
