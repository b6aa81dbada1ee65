# Prometheus alert rules for hpc-agent. Copy this file to the Prometheus
# server, and list it under rule_files. An upgrade replaces this copy.
groups:
  # These need metrics_file on the nodes.
  - name: hpc-agent-nodes
    rules:
      - alert: HpcAgentNodeFailed
        expr: hpc_agent_state{state="failed"} == 1
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "The bootstrap of {{ $labels.instance }} has failed."
          description: "Run `hpc-agent status` on the node."

      # Retries mend many failed hooks within minutes.
      - alert: HpcAgentNodeDegraded
        expr: hpc_agent_state{state="degraded"} == 1
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} is not applying updates."
          description: "Run `hpc-agent status` on the node."

      - alert: HpcAgentNodeDrifted
        expr: hpc_agent_drifted_paths > 0
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: "Managed files have been changed on {{ $labels.instance }}."
          description: "Run `hpc-agent status` there, and then `hpc-agent retry --repair`."

      # A loop that is gone cannot say so, and leaves its last file behind.
      - alert: HpcAgentLoopSilent
        expr: |
          time() - hpc_agent_status_timestamp_seconds
            > 3 * hpc_agent_refresh_interval_seconds
          or hpc_agent_loop_error == 1
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "The loop on {{ $labels.instance }} is silent."
          description: "Run `hpc-agent doctor` on the node."

  # These need `hpc-agent fleet status --prometheus` on one machine.
  - name: hpc-agent-fleet
    rules:
      - alert: HpcAgentFleetNodesFailed
        expr: hpc_agent_fleet_nodes{state="failed"} > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "Failed nodes in the fleet: {{ $value }}."
          description: "Run `hpc-agent fleet status --state failed`."

      - alert: HpcAgentFleetNodesDrifted
        expr: hpc_agent_fleet_node_details{detail="drifted"} > 0
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: "Drifted nodes in the fleet: {{ $value }}."
          description: "Run `hpc-agent fleet status --state drifted`."

      # Allow for your longest soak, and for jobs if updates wait for them.
      - alert: HpcAgentRolloutStuck
        expr: time() - hpc_agent_fleet_rollout_wave_timestamp_seconds > 2 * 3600
        labels:
          severity: warning
        annotations:
          summary: "A rollout has stayed in one wave for over two hours."
          description: "Run `hpc-agent fleet status`, then promote or abort."

      # Without this, the three above would go by old figures.
      - alert: HpcAgentFleetStatusStale
        expr: time() - hpc_agent_fleet_status_timestamp_seconds > 30 * 60
        labels:
          severity: warning
        annotations:
          summary: "The fleet's metrics are over 30 minutes old."
          description: "Check the job that runs `hpc-agent fleet status`."
