// The old program's side of a handover: it pauses the proxy and saves it.
#include <errno.h>
#include <signal.h>

#include "spliced/base/loop.h"
#include "spliced/base/thread_pool.h"
#include "spliced/mirror/saved.h"
#include "spliced/proxy/connection/saved.h"
#include "spliced/proxy/observe/mirror_observer.h"
#include "spliced/proxy/recent/recent_list.h"
#include "spliced/proxy/recent/tail_observer.h"
#include "spliced/proxy/shadow/shadow.h"
#include "spliced/upgrade/handover.h"
#include "spliced/upstream/health/health.h"
#include "upgrade/finisher/child.h"

// Traffic is paused during each of these waits.
#define DISK_TIMEOUT SECOND
#define MIRROR_TIMEOUT (250 * MILLISECOND)
#define LOG_TIMEOUT (100 * MILLISECOND)

// How many relaying connections a dry run gets. More would only prolong the pause.
#define DRY_RUN_SAMPLE 500

#define for_each_connection(connection, proxy)                                                     \
    for (unsigned number = 0; number < (proxy)->worker_count; number++)                            \
        list_for_each (struct connection, connection, &(proxy)->workers[number]->connections, node)

// The result of a sendfile call or of a server request may be in a mailbox, and can cause another.
static int drain_mailboxes(struct proxy *proxy, struct failure *failure)
{
    nanoseconds deadline = clock_now() + DISK_TIMEOUT;
    for (bool had_any = true; had_any;) {
        if (thread_pool_join(deadline) < 0)
            return failure_set(failure, -ETIMEDOUT, "a file that is being sent does not answer");
        had_any = false;
        for (unsigned i = 0; i < proxy->worker_count; i++)
            had_any |= mailbox_deliver(&proxy->workers[i]->mailbox);
    }
    return 0;
}

static int pause_sinks(struct proxy *proxy, struct failure *failure)
{
    const struct list *sinks = &proxy->sinks.sinks.entries;
    nanoseconds deadline = clock_now() + MIRROR_TIMEOUT;
    list_for_each (const struct sink, sink, sinks, entry.node)
        mirror_sink_ask_to_pause(sink->mirror, deadline);
    list_for_each (const struct sink, sink, sinks, entry.node)
        if (mirror_sink_join_paused(sink->mirror) < 0)
            return failure_set(failure, -ETIMEDOUT, "mirror %s: a write does not return",
                               sink->entry.key);
    return 0;
}

int handover_pause(struct handover *handover, struct failure *failure)
{
    struct proxy *proxy = handover->proxy;
    health_apply_now(&proxy->upstreams);
    list_for_each (struct finisher, finisher, handover->finishers, node)
        channel_flush(&finisher->channel);
    proxy_pause_workers(proxy);
    int result = drain_mailboxes(proxy, failure);
    if (result < 0)
        return result;
    for (unsigned i = 0; i < proxy->worker_count; i++)
        worker_shadows_stop(&proxy->workers[i]->shadows, SHADOW_UPGRADE);
    // A shadow's slot on a server may just have gone to a queued client, which then gets a shadow.
    if ((result = drain_mailboxes(proxy, failure)) < 0)
        return result;
    for (unsigned i = 0; i < proxy->worker_count; i++)
        worker_shadows_stop(&proxy->workers[i]->shadows, SHADOW_UPGRADE);
    for_each_connection (connection, proxy) {
        connection->stays_in_finisher = connection_view(connection, 0).needs_finisher;
        handover->staying += connection->stays_in_finisher;
    }
    line_writer_pause(proxy->access_log.writer, clock_now() + LOG_TIMEOUT);
    result = pause_sinks(proxy, failure);
    line_writer_pause(log_writer(), clock_now() + LOG_TIMEOUT);
    return result;
}

static bool is_in_kernel(struct connection *connection)
{
    return connection_view(connection, 0).is_in_kernel;
}

static void save_flow(const char *sink, struct mirror_flow *flow, void *codec)
{
    codec_begin(codec, "flow");
    codec_name(codec, "sink", &sink);
    mirror_flow_codec(codec, flow);
    codec_end(codec);
}

static void save_connection(const struct handover *handover, struct connection *connection,
                            struct state_codec *codec)
{
    struct saved_connection saved;
    if (connection->stays_in_finisher) {
        connection_save_as_remote(connection, &saved);
        saved.finisher = (unsigned)handover->finisher_pid;
    } else {
        connection->ops->save(connection, &saved);
    }
    saved_connection_add(codec, &saved);
    mirror_observer_visit(connection, save_flow, codec);
    uint32_t slot;
    if (tail_observer_slot(connection, &slot)) {
        codec_begin(codec, "tail");
        codec_unsigned(codec, "slot", &slot);
        codec_end(codec);
    }
}

// Closing an epoll set takes time for each socket in it, so the new program does it after the
// pause.
static void save_old_epoll_sets(struct proxy *proxy, struct state_codec *codec)
{
    for (unsigned i = 0; i < proxy->worker_count; i++) {
        int fd = loop_descriptor(proxy->workers[i]->loop, proxy->loop);
        codec_begin(codec, "spent");
        codec_descriptor(codec, "fd", &fd);
        codec_end(codec);
    }
}

void handover_save(struct handover *handover, bool is_for_dry_run, struct state_codec *codec)
{
    struct proxy *proxy = handover->proxy;
    save_old_epoll_sets(proxy, codec);
    save_secrets(codec);
    save_counts(proxy, codec);
    save_servers(proxy, codec);
    save_listen_sockets(proxy, codec);
    save_udp_sockets(proxy, codec);
    save_sinks(proxy, codec);
    save_recent(proxy, codec);
    if (!handover->finisher_keeps_sockmap)
        save_sockmap(proxy, codec);
    list_for_each (const struct finisher, finisher, handover->finishers, node)
        finisher_save(codec, finisher->pid, finisher->version, finisher->started_at,
                      finisher->channel.fd);
    if (handover->finisher_pid)
        finisher_save(codec, handover->finisher_pid, SPLICED_VERSION, clock_now(),
                      handover->finisher_fd);
    size_t sampled[2] = {0}; // outside the kernel's path, and in it
    handover->is_partly_saved = false;
    for_each_connection (connection, proxy) {
        bool is_left_out =
            is_for_dry_run && (connection->stays_in_finisher ||
                               (connection_is_relaying(connection) &&
                                ++sampled[is_in_kernel(connection)] > DRY_RUN_SAMPLE));
        handover->is_partly_saved |= is_left_out;
        if (!is_left_out)
            save_connection(handover, connection, codec);
    }
}

void handover_save_start(struct proxy *proxy, struct state_codec *codec)
{
    codec_begin(codec, "spliced-state");
    // A release without UDP would ignore the sessions, and so end them.
    codec_number(codec, "format", proxy->sessions ? STATE_FORMAT : STATE_FORMAT_WITHOUT_UDP,
                 STATE_FORMAT);
    codec_unsigned(codec, "workers", &proxy->worker_count);
    codec_end(codec);
}

void handover_save_end(struct state_codec *codec)
{
    codec_begin(codec, "end");
    codec_end(codec);
}

static void leave_to_finisher(struct handover *handover, struct connection *connection)
{
    handover->staying += !connection->stays_in_finisher;
    handover->is_partly_saved = true;
    connection->stays_in_finisher = true;
}

void handover_keep_in_finisher(struct handover *handover, uint64_t *ids, size_t count)
{
    if (count == 0)
        return;
    qsort(ids, count, sizeof(*ids), compare_leading_ids);
    for_each_connection (connection, handover->proxy) {
        if (!connection->ops->move_to_loop ||
            !bsearch(&connection->id, ids, count, sizeof(*ids), compare_leading_ids))
            continue;
        leave_to_finisher(handover, connection);
        handover->finisher_keeps_sockmap |= is_in_kernel(connection);
    }
    // Two processes could not share the maps, so all that use them stay together.
    for_each_connection (connection, handover->proxy) {
        if (handover->finisher_keeps_sockmap && is_in_kernel(connection))
            leave_to_finisher(handover, connection);
    }
}

static void enable_checks(struct proxy *proxy, bool checks)
{
    list_for_each (struct upstream, upstream, &proxy->upstreams.upstreams.entries, entry.node) {
        list_for_each (struct server, server, &upstream->servers.entries, entry.node) {
            if (server->monitor)
                monitor_stop(server->monitor);
            if (server->monitor && checks && server->admin_state != SERVER_DISABLED)
                monitor_resume(server->monitor);
        }
    }
}

int handover_prepare_exec(struct handover *handover, struct failure *failure)
{
    struct proxy *proxy = handover->proxy;
    // After the exec, nobody would kill a check's program that hangs.
    enable_checks(proxy, false);
    handover->has_stopped_checks = true;
    if (handover->staying == 0)
        return 0;
    return finisher_fork(proxy, handover->finisher_keeps_sockmap, &handover->finisher_pid,
                         &handover->finisher_fd, failure);
}

int handover_resume(struct handover *handover)
{
    struct proxy *proxy = handover->proxy;
    if (handover->finisher_pid) {
        kill(handover->finisher_pid, SIGKILL);
        close(handover->finisher_fd);
    }
    recent_list_cancel_save(proxy->recent);
    line_writer_resume(proxy->access_log.writer);
    line_writer_resume(log_writer());
    if (handover->has_stopped_checks)
        enable_checks(proxy, true);
    list_for_each (const struct sink, sink, &proxy->sinks.sinks.entries, entry.node)
        mirror_sink_resume(sink->mirror);
    return proxy_start_workers(proxy);
}
