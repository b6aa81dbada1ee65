Name: demo
Description: First words
OsTag: CentOS_7.6_64
VSwitchId: vsw-0a
Password: Sw0rd+fish/9&
EcsOrderComputeCount: 4
EcsOrderComputeInstanceType: ecs.c6.xlarge
EcsOrderLoginCount: 1
EcsOrderLoginInstanceType: ecs.g6.large
EcsOrderManagerInstanceType: ecs.g6.large
ComputeSpotStrategy: SpotAsPriceGo
PostInstallScript:
  - {Url: "https://example.com/setup.sh", Args: "a+b c&d=集"}
