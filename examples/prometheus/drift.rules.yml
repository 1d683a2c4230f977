# An alert for what `gcbm drift` finds: the last day's rates, over all replicas, against the training data's.
groups:
  - name: gcbm-drift
    rules:
      - record: gcbm:images:1d
        expr: sum by (model_id) (increase(gcbm_images_total[1d])) > 0
      - record: gcbm:observed:1d
        expr: sum by (model_id, kind, name) (increase(gcbm_observed_total[1d]))
      - record: gcbm:baseline_images
        expr: max by (model_id, kind, name) (gcbm_baseline_images)
      - record: gcbm:baseline_observed
        expr: max by (model_id, kind, name) (gcbm_baseline_observed)
      - record: gcbm:share:1d
        expr: gcbm:observed:1d / on (model_id) group_left gcbm:images:1d

      # The difference in standard errors, on Anscombe's arcsine scale, which holds for rare rates too.
      - record: gcbm:drift_score:1d
        expr: |
          2 * (
            asin(sqrt(clamp_max((gcbm:observed:1d + 3/8) / on (model_id) group_left () (gcbm:images:1d + 3/4), 1)))
            - asin(sqrt((gcbm:baseline_observed + 3/8) / (gcbm:baseline_images + 3/4)))
          ) / sqrt(1 / gcbm:baseline_images + on (model_id) group_left 1 / gcbm:images:1d)

      # By chance, a rate is past 4 on one day in 16,000. For a model with over 500 rates, take 4.5.
      - alert: GcbmDrift
        expr: |
          gcbm:share:1d
          and (gcbm:drift_score:1d > 4 or gcbm:drift_score:1d{kind!="novel"} < -4)
          and abs(gcbm:share:1d - gcbm:baseline_observed / gcbm:baseline_images) > 0.01
        for: 1h
        annotations:
          summary: "{{ $labels.name }} is at {{ $value | humanizePercentage }} of the images, unlike in training."
