# A resource's Metadata, as it would stand in a template. demo.sh fills in @NODE@ and @SLOTS@.
AWS::CloudFormation::Init:
  configSets:
    default: [follow, scheduler]
    update: [scheduler]
  follow:
    files:
      "@NODE@/etc/cfn/hooks.d/update.conf":
        content: |
          [update]
          triggers=post.update
          path=Resources.Node.Metadata.AWS::CloudFormation::Init
          action=. @NODE@/etc/parallelcluster/pcluster_cookbook_environment.sh
            $CFN_BOOTSTRAP_VIRTUALENV_PATH/cfn-init --stack demo --resource Node --configsets update
  scheduler:
    files:
      "@NODE@/etc/scheduler.conf":
        content: "slots = {{slots}}\n"
        context: {slots: "@SLOTS@"}
        mode: "000644"
    commands:
      reload:
        command: sleep 0.2 && echo reloaded
