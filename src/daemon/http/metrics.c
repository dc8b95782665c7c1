#include "daemon/http/metrics.h"

#include <sys/resource.h>

#include "daemon/http/metrics_parts.h"
#include "spliced/base/file.h"
#include "spliced/proxy/observe/connection_scan.h"
#include "spliced/tls/metrics.h"

static void write_daemon(struct exposition *out, const struct daemon *daemon)
{
    const struct proxy *proxy = &daemon->proxy;
    expose_family(out, "spliced_build_info", "gauge", "The version that runs.");
    expose_count(out, LABELS("version", SPLICED_VERSION), 1);
    expose_one(out, "spliced_workers", "gauge", "Worker threads.", proxy->worker_count);
    expose_one(out, "spliced_draining", "gauge", "1 while shutting down.", proxy->is_draining);
    expose_family(out, "spliced_reloads_total", "counter", "Reloads of the conf.");
    expose_count(out, LABELS("result", "success"), daemon->reloads.successes);
    expose_count(out, LABELS("result", "failure"), daemon->reloads.failures);
    expose_one(out, "spliced_last_reload_successful", "gauge",
               "0 while the conf on disk is one that a reload refused.",
               daemon->reloads.last_error.length == 0);
    expose_family(out, "spliced_upgrades_total", "counter", "Upgrades of the program.");
    expose_count(out, LABELS("result", "success"), daemon->upgrades.successes);
    expose_count(out, LABELS("result", "failure"), daemon->upgrades.failures);
    expose_one(out, "spliced_finishers", "gauge",
               "Children that run an earlier program, for connections that could not move.",
               list_length(&daemon->finishers));
    expose_family(out, "spliced_log_dropped_lines_total", "counter",
                  "Lines lost because the log's reader or disk did not take them.");
    expose_count(out, LABELS("log", "error"), log_dropped_lines());
    expose_count(out, LABELS("log", "access"), access_log_dropped_lines(&proxy->access_log));
}

static void write_process(struct exposition *out, const struct daemon *daemon)
{
    expose_family(out, "process_start_time_seconds", "gauge", "Start, in seconds since 1970.");
    expose_sample(out, "", NULL, "%.3f", to_seconds(daemon->started_at_wall));
    expose_family(out, "process_cpu_seconds_total", "counter", "CPU time of all threads.");
    expose_sample(out, "", NULL, "%.6f", to_seconds(clock_read(CLOCK_PROCESS_CPUTIME_ID)));
    struct rlimit descriptors = {0};
    getrlimit(RLIMIT_NOFILE, &descriptors);
    expose_one(out, "process_max_fds", "gauge", "The descriptor limit.", descriptors.rlim_cur);
    char sizes[128]; // in pages: the total size, then the resident size
    if (file_read_start("/proc/self/statm", sizes, sizeof(sizes)) <= 0)
        return;
    char *resident;
    strtoull(sizes, &resident, 10);
    expose_one(out, "process_resident_memory_bytes", "gauge", "Resident memory.",
               (uint64_t)strtoull(resident, NULL, 10) * (uint64_t)getpagesize());
}

void metrics_write(struct daemon *daemon, struct text *out)
{
    struct exposition exposition = {.out = out};
    connection_scan_count_kernel_bytes(&daemon->proxy);
    write_daemon(&exposition, daemon);
    metrics_write_listeners(&exposition, &daemon->proxy);
    metrics_write_servers(&exposition, &daemon->proxy);
    metrics_write_relay(&exposition, &daemon->proxy);
    metrics_write_limits(&exposition, &daemon->proxy);
    tls_expose_expiry(&exposition, &daemon->proxy.plan->loaded_conf->certificates);
    write_process(&exposition, daemon);
}
