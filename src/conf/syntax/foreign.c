#include "conf/syntax/foreign.h"

#include <string.h>

#include "conf/syntax/spelling.h"

#define NOT_NEEDED "delete the line, as spliced needs no such setting"

// clang-format off

// The first match wins.
static const struct foreign_line lines[] = {
    {"global|defaults|events|stream|http", NULL,
        "spliced has no sections; write listen and upstream blocks at the top level"},
    {"frontend", "listen", "NAME { bind ADDR; to TARGET }"},
    {"backend", "upstream", "NAME { server ADDR }"},
    {"default-backend|proxy-pass", "to", "TARGET"},
    {"acl|use-backend|use-server|ssl-preread|map|server-name", "route",
        "sni=NAME to=TARGET, or for HTTP: route host=NAME to=TARGET"},
    {"dgram-bind", "bind", "udp:*:514"},
    {"proxy-responses", "datagrams", "request responses=1, or for 0 responses: datagrams one-way"},
    {"proxy-requests", "datagrams", "request, which balances each datagram alone"},
    {"server-template", "server", "HOST:PORT"},
    {"default-server", NULL, "write each option on its server, or on the check"},

    {"timeout connect|contimeout|proxy-connect-timeout", "connect-timeout", "5s"},
    {"timeout queue", "queue-timeout", "5s"},
    {"timeout check|health-check-timeout", "check", "tcp timeout=2s"},
    {"timeout client-fin|timeout server-fin", "half-close-timeout", "30s"},
    {"timeout http-request|timeout client-hs|tcp-request inspect-delay|preread-timeout|"
        "proxy-protocol-timeout|ssl-handshake-timeout", "handshake-timeout", "5s"},
    {"timeout|clitimeout|srvtimeout|proxy-timeout", "idle-timeout", "30s"},
    {"hard-stop-after|worker-shutdown-timeout", "drain-timeout", "30s"},
    {"grace", "drain-delay", "5s"},

    {"leastconn|least-conn|least-time", "balance", "least-connections"},
    {"roundrobin|round-robin", "balance", "round-robin"},
    {"random", "balance", "random"},
    {"option allbackups", "backups", "all"},
    {"hash|ip-hash|hash-type|stick|stick-table", "balance", "hash"},
    {"option redispatch|retry-on|proxy-next-upstream|proxy-next-upstream-tries", "retries", "2"},

    {"option httpchk|http-check", "check", "http /PATH status=200"},
    {"option tcp-check|option smtpchk|tcp-check|match", "check",
        "script { send TEXT; expect TEXT }"},
    {"option pgsql-check", "check", "postgres user=NAME"},
    {"option mysql-check", "check", "mysql user=NAME"},
    {"option redis-check", "check", "redis"},
    {"option ldap-check", "check", "ldap"},
    {"option external-check|external-check", "check", "exec PROGRAM"},
    {"option ssl-hello-chk", "check", "tcp tls=no-verify"},
    {"health-check", "check", "tcp interval=2s"},
    {"send-binary", "send", "\"\\x00\\x01\""},

    {"maxconn|worker-connections", "max-connections", "N"},
    {"limit-conn|limit-conn-zone", "max-connections", "N per-client=N"},
    {"rate-limit|maxconnrate|maxsessrate", "connection-rate", "20/s"},
    {"proxy-download-rate|proxy-upload-rate|filter bwlim-in|filter bwlim-out", "bandwidth", "1m/s"},
    {"tcp-request connection expect-proxy|set-real-ip-from", "accept-proxy", "from=CIDR"},
    {"tcp-request connection reject|tcp-request content reject", "deny", "CIDR"},
    {"tcp-request connection accept", "allow", "CIDR"},
    {"tcp-request content accept", NULL, "delete the line, as a route waits for the ClientHello"},
    {"proxy-protocol|option forwardfor", "send-proxy", "v1"},
    {"send-proxy-v2", "send-proxy", "v2"},
    {"proxy-bind", "source", "IP"},
    {"option tcpka|option clitcpka|option srvtcpka|proxy-socket-keepalive", "keepalive", "60s"},
    {"option splice-auto|option splice-request|option splice-response", "relay", "auto"},
    {"resolvers|nameserver", "resolver", "IP"},

    {"ssl|ssl-certificate|ssl-certificate-key", "tls", "cert=PATH key=PATH"},
    {"ssl-client-certificate|ssl-verify-client", "tls", "cert=PATH client-ca=PATH"},
    {"ssl-alpn", "tls", "cert=PATH alpn=ID,ID"},
    {"ssl-session-tickets", "tls", "cert=PATH tickets=off"},
    {"proxy-ssl|proxy-ssl-verify|proxy-ssl-trusted-certificate|proxy-ssl-name|"
        "proxy-ssl-server-name", "tls", "ca=PATH name=HOST"},
    {"proxy-ssl-certificate|proxy-ssl-certificate-key", "tls", "cert=PATH key=PATH"},
    {"ssl-protocols|ssl-ciphers|ssl-prefer-server-ciphers|ssl-default-bind-ciphers|"
        "ssl-default-bind-options|proxy-ssl-protocols|proxy-ssl-ciphers", NULL,
        "delete the line, as spliced always speaks TLS 1.2 and 1.3 with modern ciphers"},

    {"nbthread|nbproc|threads|worker-processes", "workers", "auto"},
    {"pid|pidfile", "pid-file", "PATH"},
    {"uid|gid|group", "user", "NAME"},
    {"error-log", "log", "stderr, or log syslog:local, and set the level with log-level"},
    {"log-format|option tcplog|option httplog", "access-log", "stdout"},
    {"option dontlognull", "access-log", "stdout skip-empty"},
    {"stats socket", "control", "PATH"},
    {"stats", "status-page", "127.0.0.1:9311"},
    {"monitor-uri|http-request use-service", "metrics", "127.0.0.1:9310"},
    {"errorfile|return", "fallback", "file:PATH"},

    {"mode http|cookie|location|http-request|http-response|proxy-set-header", NULL,
        "spliced relays TCP and does not read HTTP, so delete the line"},
    {"daemon|master-worker|master-process", NULL,
        "delete the line, as spliced always stays in the foreground"},
    {"mode|chroot|ulimit-n|worker-rlimit-nofile|load-module|zone|tcp-nodelay|"
        "proxy-half-close|proxy-buffer-size|ssl-session-cache", NULL, NOT_NEEDED},
    {"option", NULL, "spliced has no option lines; spliced.conf(5) lists its directives"},
};

#define OWN_LINE(line) "write \"" line "\" on its own line"

static const struct {
    const char *directive, *theirs, *advice;
} words[] = {
    {"balance", "leastconn|least-conn", "write \"balance least-connections\""},
    {"balance", "roundrobin|static-rr", "write \"balance round-robin\""},
    {"balance", "source|ip-hash", "write \"balance hash\""},

    {"bind", "accept-proxy|proxy-protocol", OWN_LINE("accept-proxy from=CIDR")},
    {"bind", "ssl|tls|crt", OWN_LINE("tls cert=PATH key=PATH")},
    {"bind", "udp|quic", "write udp: before the address, as in \"bind udp:*:53\""},
    {"bind", "tcp", "delete it, as TCP is the default"},
    {"bind", "rcvbuf|sndbuf", OWN_LINE("socket-buffer 4m")},
    {"bind", "maxconn", OWN_LINE("max-connections N")},
    {"bind", "so-keepalive", OWN_LINE("keepalive 60s")},
    {"bind", "v4v6|v6only|ipv6only", "delete it, as *:PORT takes both IPv4 and IPv6"},
    {"bind", "reuseport|backlog", "delete it, as spliced needs no such setting"},

    {"check", "udp", "write \"check dns NAME\" or \"check script transport=udp\""},

    {"server", "check|inter|rise|fall", OWN_LINE("check tcp interval=2s rise=2 fall=3")},
    {"server", "max-fails|fail-timeout|observe",
        "delete it, as failed connects always count, or " OWN_LINE("check tcp fall=3")},
    {"server", "check-ssl", OWN_LINE("check tcp tls=on")},
    {"server", "port", "write check-port=PORT"},
    {"server", "maxconn|max-conns", "write max-connections=N"},
    {"server", "send-proxy", OWN_LINE("send-proxy v1")},
    {"server", "send-proxy-v2", OWN_LINE("send-proxy v2")},
    {"server", "send-proxy-v2-ssl|send-proxy-v2-ssl-cn", OWN_LINE("send-proxy v2 tlvs=ssl")},
    {"server", "proxy-v2-options", OWN_LINE("send-proxy v2 tlvs=authority,ssl")},
    {"server", "ssl|tls", OWN_LINE("tls")},
    {"server", "verify|ca-file|sni", OWN_LINE("tls ca=PATH name=HOST")},
    {"server", "source", OWN_LINE("source IP")},
    {"server", "on-marked-down", OWN_LINE("on-down close")},
    {"server", "on-marked-up", OWN_LINE("on-up close-backups")},
    {"server", "down", "write disabled"},
    {"server", "resolve|resolvers|init-addr", "delete it, as spliced always follows DNS"},
    {"server", "resolve-prefer", "write family=ipv4 or family=ipv6"},
    {"server", "slowstart|slow-start", OWN_LINE("slow-start 30s")},
    {"server", "udp", "delete it, as a client of a udp: bind reaches its server over UDP"},
    {"server", "service", "write \"server srv:NAME\""},

    {"check", "inter|interval", "write it as in \"check tcp interval=2s\""},
    {"check", "rise|passes|fall|fails", "write it as in \"check tcp rise=2 fall=3\""},
    {"check", "port", "write it as in \"check tcp port=8080\""},
    {"check", "dbname|db", "write database=NAME, which only \"check postgres\" takes"},
    {"check", "httpchk|uri", "write it as in \"check http /health\""},
    {"metrics", "none|no|disabled", "write \"metrics off\""},
    {"access-log", "main|basic|proxy|combined|json", "write format=text or format=json"},
    {"resolver", "valid", "delete it, as spliced follows each record's TTL"},
    {"resolver", "ipv4|ipv6", "write family=ipv4 or family=ipv6 on the server"},
};

// clang-format on

// Whether the typed words begin with one of the alternatives. Of an option, only the key is
// compared.
static bool matches(const char *alternatives, const struct word *typed, size_t count)
{
    size_t matched = 0;
    for (const char *at = alternatives;; at++) {
        char keyword[40] = "";
        size_t length = strcspn(at, " |");
        memcpy(keyword, at, MIN(length, sizeof(keyword) - 1));
        const struct word *word = matched < count ? &typed[matched] : NULL;
        bool is_same = word && !word->secret &&
                       spell_is_keyword(word->text, strcspn(word->text, "=:"), keyword);
        at += is_same ? length : strcspn(at, "|");
        if (is_same && *at != ' ')
            return true;
        if (!*at)
            return false;
        matched = is_same ? matched + 1 : 0;
    }
}

const struct foreign_line *foreign_line(const struct statement *statement)
{
    for (size_t i = 0; i < ARRAY_LENGTH(lines); i++)
        if (matches(lines[i].theirs, statement->words, statement->count))
            return &lines[i];
    return NULL;
}

const char *foreign_word(const char *directive, const struct word *word)
{
    for (size_t i = 0; i < ARRAY_LENGTH(words); i++)
        if (strcmp(directive, words[i].directive) == 0 && matches(words[i].theirs, word, 1))
            return words[i].advice;
    return NULL;
}
