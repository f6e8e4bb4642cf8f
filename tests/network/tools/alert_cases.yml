# For 'promtool test rules'. In each test one thing is amiss, beside others that are not.
rule_files: [../../../contrib/alerts.yml]
tests:
  - interval: 1m
    input_series:
      - series: up{job="weir",instance="a"}
        values: 0x20
      - series: up{job="weir",instance="b"}
        values: 1x20
      - series: up{job="node",instance="a"}
        values: 0x20
    alert_rule_test:
      - alertname: WeirControllerDown
        eval_time: 20m
        exp_alerts:
          - exp_labels: {job: weir, instance: a}
            exp_annotations: {summary: "weir serve does not answer, so no worker can join"}

  - interval: 1m
    input_series:
      - series: weir_interface_attached{interface="eth0"}
        values: 0x20
      - series: weir_interface_attached{interface="eth1"}
        values: 1x20
    alert_rule_test:
      - alertname: WeirInterfaceDetached
        eval_time: 20m
        exp_alerts:
          - exp_labels: {interface: eth0}
            exp_annotations: {summary: "Weir's program is no longer on eth0"}

  - interval: 1m
    input_series:
      - series: weir_drops_total{reason="bad_check"}
        values: 0+600x20
      - series: weir_drops_total{reason="duplicate"}
        values: 0+600x20
      - series: weir_drops_total{reason="malformed"}
        values: 900+1x20
    alert_rule_test:
      - alertname: WeirDropsPackets
        eval_time: 20m
        exp_alerts:
          - exp_labels: {reason: bad_check}
            exp_annotations: {summary: "Packets are dropped as bad_check"}

  - interval: 1m
    input_series:
      - series: weir_refused_joins_total{reason="bad_key"}
        values: 0+1x20
      - series: weir_refused_joins_total{reason="replayed"}
        values: 0+1x20
      - series: weir_refused_joins_total{reason="no_job"}
        values: 5x20
    alert_rule_test:
      - alertname: WeirRefusesJoins
        eval_time: 20m
        exp_alerts:
          - exp_labels: {reason: bad_key}
            exp_annotations: {summary: "Joins are refused as bad_key"}

  - interval: 1m
    input_series:
      - series: weir_pool_slots{instance="a"}
        values: 4096x20
      - series: weir_pool_held_slots{instance="a"}
        values: 4000x20
      - series: weir_pool_slots{instance="b"}
        values: 4096x20
      - series: weir_pool_held_slots{instance="b"}
        values: 3584x20
    alert_rule_test:
      - alertname: WeirPoolNearlyFull
        eval_time: 20m
        exp_alerts:
          - exp_labels: {instance: a}
            exp_annotations: {summary: "New jobs may find no slots"}

  - interval: 1m
    input_series:
      - series: weir_job_waiting_for{job_name="stuck",rank="2"}
        values: 1x20
      - series: weir_job_results_total{job_name="stuck"}
        values: 70x20
      - series: weir_job_waiting_for{job_name="busy",rank="1"}
        values: 1x20
      - series: weir_job_results_total{job_name="busy"}
        values: 0+9x20
      - series: weir_job_results_total{job_name="idle"}
        values: 70x20
    alert_rule_test:
      - alertname: WeirJobStalled
        eval_time: 20m
        exp_alerts:
          - exp_labels: {job_name: stuck, rank: "2"}
            exp_annotations: {summary: "stuck is waiting for rank 2"}

  - interval: 1m
    input_series:
      - series: weir_job_calls_total{job_name="train"}
        values: 0+100x20
      - series: weir_job_late_calls_total{job_name="train",rank="1"}
        values: 0+10x20
      - series: weir_job_late_calls_total{job_name="train",rank="3"}
        values: 0+90x20
    alert_rule_test:
      - alertname: WeirRankOftenLate
        eval_time: 20m
        exp_alerts:
          - exp_labels: {job_name: train, rank: "3"}
            exp_annotations: {summary: "train makes most calls without rank 3"}

  - interval: 1m
    input_series:
      - series: weir_service_info{service="cache"}
        values: 1x20
      - series: weir_queue_active{service="cache",queue="a"}
        values: 0x20
      - series: weir_service_info{service="dns"}
        values: 1x20
      - series: weir_queue_active{service="dns",queue="a"}
        values: 0x20
      - series: weir_queue_active{service="dns",queue="b"}
        values: 1x20
    alert_rule_test:
      - alertname: WeirServiceWithoutQueues
        eval_time: 20m
        exp_alerts:
          - exp_labels: {service: cache}
            exp_annotations: {summary: "cache has no queue in use"}

  - interval: 1m
    input_series:
      - series: weir_queue_silent{service="cache",queue="a"}
        values: 1x20
      - series: weir_queue_active{service="cache",queue="a"}
        values: 1x20
      - series: weir_queue_silent{service="cache",queue="b"}
        values: 0x20
      - series: weir_queue_active{service="cache",queue="b"}
        values: 1x20
      - series: weir_queue_silent{service="cache",queue="c"}
        values: 1x20
      - series: weir_queue_active{service="cache",queue="c"}
        values: 0x20
    alert_rule_test:
      - alertname: WeirQueueSilent
        eval_time: 20m
        exp_alerts:
          - exp_labels: {service: cache, queue: a}
            exp_annotations: {summary: "a of cache has stopped answering"}

  - interval: 1m
    input_series:
      - series: weir_queue_refusing{service="dns",queue="a"}
        values: 1x20
      - series: weir_queue_failing{service="dns",queue="a"}
        values: 0x20
      - series: weir_queue_active{service="dns",queue="a"}
        values: 1x20
      - series: weir_queue_refusing{service="dns",queue="b"}
        values: 0x20
      - series: weir_queue_failing{service="dns",queue="b"}
        values: 1x20
      - series: weir_queue_active{service="dns",queue="b"}
        values: 1x20
    alert_rule_test:
      - alertname: WeirQueueRefusing
        eval_time: 20m
        exp_alerts:
          - exp_labels: {service: dns, queue: a}
            exp_annotations: {summary: "Nothing listens on a of dns"}
      - alertname: WeirQueueFailing
        eval_time: 20m
        exp_alerts:
          - exp_labels: {service: dns, queue: b}
            exp_annotations: {summary: "b of dns answers with failures"}

  - interval: 1m
    input_series:
      - series: weir_type_latency_seconds_bucket{service="dns",type="A",le="0.008388608"}
        values: 0+100x20
      - series: weir_type_latency_seconds_bucket{service="dns",type="A",le="0.016777216"}
        values: 0+100x20
      - series: weir_type_latency_seconds_bucket{service="dns",type="A",le="+Inf"}
        values: 0+100x20
      - series: weir_type_latency_seconds_bucket{service="dns",type="TXT",le="0.008388608"}
        values: 0+90x20
      - series: weir_type_latency_seconds_bucket{service="dns",type="TXT",le="0.016777216"}
        values: 0+100x20
      - series: weir_type_latency_seconds_bucket{service="dns",type="TXT",le="+Inf"}
        values: 0+100x20
    alert_rule_test:
      - alertname: WeirTypeSlow
        eval_time: 20m
        exp_alerts:
          - exp_labels: {service: dns, type: TXT}
            exp_annotations: {summary: "The p99 of TXT in dns is above 10 ms"}
