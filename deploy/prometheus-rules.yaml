# Alerting rules for Prometheus. They expect the daemons to be scraped under the job name "equipoise".
groups:
  - name: equipoise
    rules:
      - alert: EquipoiseDown
        expr: up{job="equipoise"} == 0 or absent(up{job="equipoise"})
        for: 2m
        annotations:
          summary: A daemon cannot be scraped, so sites may be unable to randomize or unblind.
      - alert: EquipoiseDatabaseDown
        expr: equipoise_database_up == 0
        for: 2m
        annotations:
          summary: The database does not answer.
      - alert: EquipoiseCannotWrite
        expr: equipoise_database_up == 1 and equipoise_writable == 0
        for: 2m
        annotations:
          summary: The database or the home folder takes no writes, so nobody can be randomized.
      - alert: EquipoiseNoCleanCheck
        expr: equipoise_last_clean_check_age_seconds > 26 * 3600
        for: 30m
        annotations:
          summary: No nightly check has been clean for 26 hours.
