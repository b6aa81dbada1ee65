# For `promtool test rules`. Its clock starts at 0, so a timestamp is the seconds since the first sample.
rule_files: [../../../packaging/alerts.yaml]
evaluation_interval: 1m
tests:
  - name: a failed node, until it is mended
    interval: 1m
    input_series:
      - {series: 'hpc_agent_state{instance="a",state="failed"}', values: 0 0 1 1 1 1 0 0}
      - {series: 'hpc_agent_state{instance="a",state="ok"}', values: 1 1 0 0 0 0 1 1}
      - {series: 'hpc_agent_state{instance="b",state="failed"}', values: 0x7}
    alert_rule_test:
      - {eval_time: 2m, alertname: HpcAgentNodeFailed}
      - eval_time: 4m
        alertname: HpcAgentNodeFailed
        exp_alerts:
          - exp_labels: {instance: a, state: failed, severity: critical}
            exp_annotations: {summary: The bootstrap of a has failed., description: Run `hpc-agent status` on the node.}
      - {eval_time: 7m, alertname: HpcAgentNodeFailed}

  - name: a degraded node, unless a retry mends it
    interval: 1m
    input_series:
      - {series: 'hpc_agent_state{instance="a",state="degraded"}', values: 1x20}
      - {series: 'hpc_agent_state{instance="b",state="degraded"}', values: 1x10 0x9}
    alert_rule_test:
      - {eval_time: 10m, alertname: HpcAgentNodeDegraded}
      - eval_time: 16m
        alertname: HpcAgentNodeDegraded
        exp_alerts:
          - exp_labels: {instance: a, state: degraded, severity: warning}
            exp_annotations: {summary: a is not applying updates., description: Run `hpc-agent status` on the node.}

  - name: a silent loop, by the node's own safety_interval
    interval: 1m
    input_series:
      - {series: 'hpc_agent_status_timestamp_seconds{instance="killed"}', values: 0x40}
      - {series: 'hpc_agent_refresh_interval_seconds{instance="killed"}', values: 600x40}
      - {series: 'hpc_agent_loop_error{instance="killed"}', values: 0x40}
      - {series: 'hpc_agent_status_timestamp_seconds{instance="stuck"}', values: 0+60x40}
      - {series: 'hpc_agent_refresh_interval_seconds{instance="stuck"}', values: 600x40}
      - {series: 'hpc_agent_loop_error{instance="stuck"}', values: 0x29 1x10}
      - {series: 'hpc_agent_status_timestamp_seconds{instance="sound"}', values: 0x9 600x9 1200x9 1800x10}
      - {series: 'hpc_agent_refresh_interval_seconds{instance="sound"}', values: 600x40}
      - {series: 'hpc_agent_status_timestamp_seconds{instance="hourly"}', values: 0x40}
      - {series: 'hpc_agent_refresh_interval_seconds{instance="hourly"}', values: 3600x40}
      - {series: 'hpc_agent_status_timestamp_seconds{instance="loop-off"}', values: 0x40}
    alert_rule_test:
      - {eval_time: 30m, alertname: HpcAgentLoopSilent}
      - eval_time: 38m
        alertname: HpcAgentLoopSilent
        exp_alerts:
          - exp_labels: {instance: killed, severity: warning}
            exp_annotations: {summary: The loop on killed is silent., description: Run `hpc-agent doctor` on the node.}
          - exp_labels: {instance: stuck, severity: warning}
            exp_annotations: {summary: The loop on stuck is silent., description: Run `hpc-agent doctor` on the node.}

  - name: failed nodes in a fleet
    interval: 1m
    input_series:
      - {series: 'hpc_agent_fleet_nodes{state="failed"}', values: 0x19 3x20}
      - {series: 'hpc_agent_fleet_nodes{state="behind"}', values: 9x40}
    alert_rule_test:
      - {eval_time: 30m, alertname: HpcAgentFleetNodesFailed}
      - eval_time: 36m
        alertname: HpcAgentFleetNodesFailed
        exp_alerts:
          - exp_labels: {state: failed, severity: warning}
            exp_annotations: {summary: "Failed nodes in the fleet: 3.", description: Run `hpc-agent fleet status --state failed`.}

  - name: drift that nobody repairs, seen on the node or from the head
    interval: 1m
    input_series:
      - {series: 'hpc_agent_drifted_paths{instance="edited"}', values: 2x40}
      - {series: 'hpc_agent_drifted_paths{instance="repaired"}', values: 1x20 0x19}
      - {series: 'hpc_agent_fleet_node_details{detail="drifted"}', values: 3x40}
      - {series: 'hpc_agent_fleet_node_details{detail="deferred"}', values: 9x40}
    alert_rule_test:
      - {eval_time: 29m, alertname: HpcAgentNodeDrifted}
      - {eval_time: 29m, alertname: HpcAgentFleetNodesDrifted}
      - eval_time: 35m
        alertname: HpcAgentNodeDrifted
        exp_alerts:
          - exp_labels: {instance: edited, severity: warning}
            exp_annotations:
              summary: Managed files have been changed on edited.
              description: Run `hpc-agent status` there, and then `hpc-agent retry --repair`.
      - eval_time: 35m
        alertname: HpcAgentFleetNodesDrifted
        exp_alerts:
          - exp_labels: {detail: drifted, severity: warning}
            exp_annotations: {summary: "Drifted nodes in the fleet: 3.", description: Run `hpc-agent fleet status --state drifted`.}

  - name: a stuck rollout, but not one that moves on or ends
    interval: 1m
    input_series:
      - {series: 'hpc_agent_fleet_rollout_wave_timestamp_seconds{instance="stuck"}', values: 0x130}
      - {series: 'hpc_agent_fleet_rollout_wave_timestamp_seconds{instance="moving"}', values: 0x59 3600x70}
      - {series: 'hpc_agent_fleet_rollout_wave_timestamp_seconds{instance="done"}', values: 0x59 stale}
    alert_rule_test:
      - {eval_time: 119m, alertname: HpcAgentRolloutStuck}
      - eval_time: 125m
        alertname: HpcAgentRolloutStuck
        exp_alerts:
          - exp_labels: {instance: stuck, severity: warning}
            exp_annotations:
              summary: A rollout has stayed in one wave for over two hours.
              description: Run `hpc-agent fleet status`, then promote or abort.

  - name: a fleet whose metrics nothing refreshes
    interval: 1m
    input_series:
      - {series: 'hpc_agent_fleet_status_timestamp_seconds{instance="stale"}', values: 0x40}
      - {series: 'hpc_agent_fleet_status_timestamp_seconds{instance="fresh"}', values: 0+60x40}
    alert_rule_test:
      - {eval_time: 29m, alertname: HpcAgentFleetStatusStale}
      - eval_time: 35m
        alertname: HpcAgentFleetStatusStale
        exp_alerts:
          - exp_labels: {instance: stale, severity: warning}
            exp_annotations:
              summary: The fleet's metrics are over 30 minutes old.
              description: Check the job that runs `hpc-agent fleet status`.
