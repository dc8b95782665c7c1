spliced.conf(5)

# NAME

spliced.conf - the conf file of spliced

# SYNOPSIS

_/etc/spliced/spliced.conf_

```
idle-timeout 30m

listen postgres {
    bind *:5432
    to databases
    mirror file /var/log/spliced/pg.pcapng max-size=100m keep=5
}

upstream databases {
    server 10.0.0.11:5432 name=db1
    server 10.0.0.12:5432 name=db2
    check http /primary port=8008
}
```

# DESCRIPTION

A conf has top-level directives, one or more *listen* blocks that accept
connections, and *upstream* blocks that list servers. Their order is free.

*spliced -t* checks a conf and the files that it names, without binding or
resolving anything. *spliced -T* also prints it with includes read, defaults
filled in and paths absolute. What it prints is itself a valid conf. A bad conf
gives exit status 78.

A reload can change anything but *user*, *sandbox* and *workers*. Open
connections keep the settings with which they were accepted. An upgrade reads the
conf too, and all that this page says of a reload holds for it.

# GRAMMAR

The file is UTF-8. A byte order mark, CRLF line ends, tabs and a missing last
newline are all accepted. UTF-16 is refused with a message that says so.

A directive is a keyword, its required words, and then flags and _key_=_value_
options in any order. It ends at the end of the line or at *;*. A backslash at the end of a
line continues it. *#* at the start of a word begins a comment.

A block stands between *{* and *}*, in one file. The *{* may have its own line,
and a whole block may share one:

```
listen cache { bind 127.0.0.1:6380; to 127.0.0.1:6379 }
```

Keywords ignore letter case, and in them *\_* equals *-*. Names and paths are
exact. A directive or option may be given once unless it is called repeatable.

## Quotes

Double quotes keep blanks, *;*, *#* and braces in a word, and may open in the
middle of one: *name="first one"*. Between quotes these escapes work:

```
\r  \n  \t  \\  \"  \$  \xHH
```

Outside quotes a backslash is an ordinary character, so *send* and *expect* warn
of an escape there. Single quotes do not quote.

## Expansions

*${*_NAME_*}*
	An environment variable. It is an error if the variable is not set.

*${*_NAME_*:-*_default_*}*
	The same, or _default_ if the variable is not set or is empty.

*${file:*_PATH_*}*
	The contents of a file, without its last line end.

Expansions work between quotes too, and inside a _default_ or a _PATH_. The
result is part of one word and is never split or parsed again.

What *${file:}* gives is a secret. Unless *--show-secrets* is given, errors in
the conf and *-T* show the reference in its place. Logs show [hidden], as do
errors about what a certificate or key file holds.
Metrics, captures and the listings of *splicectl*(8) still show the addresses,
names and paths in use. If a secret names the folder of an included file or list,
the relative paths in that file show the folder. If one holds both a *unix:* or
*file:* and a relative path, *-T* cannot make that path absolute.

The text of a *send* step is a secret too. *-T* prints "[hidden]" for it, so add
*--show-secrets* to get a conf whose scripts still work.

## Values

_DURATION_
	A number with a unit of *ms*, *s*, *m*, *h* or *d*, several in a row, or
	*off*: 250ms, 1.5m, 1h30m. At most 3650d. A timeout does not count time in
	which *spliced* was stopped, throttled or being upgraded.

_SIZE_
	Bytes, or a number with *k*, *m*, *g* or *t*. Units are always binary, so 1m,
	1MB and 1MiB are all 1,048,576 bytes.

_ADDR_
	One of 192.0.2.1:80, [2001:db8::1]:80, _hostname_:80, unix:_PATH_ and
	unix:@_abstract-name_. A unix socket's full path has at most 107 bytes.

_TARGET_
	An upstream's _NAME_; an _ADDR_ or *srv:*_NAME_, which stands for an upstream
	with that one *server* line; or *file:*_PATH_ (see *FILES AS TARGETS*).

_PATH_
	A relative path starts from the folder of the file that names it. For a conf
	that is piped in, that is the current folder. A file to write whose name reads
	like a keyword, such as *none* or *syslog*, gets a warning; _./none_ does not.

_NAME_
	Any text without control characters. An upstream's name has no *:* or */*.

# TOP LEVEL

*workers* *auto*|_N_
	The number of threads that relay, 1 to 1024. Default: *auto*, the number of
	CPUs that affinity and the cgroup's quota allow.

*log-level* *error*|*warn*|*info*|*debug*
	Default: *info*.

*access-log* _PATH_|*stdout*|*off* [*format=text*|*json*]
	Write a line for each connection when it ends. A missing file is made with
	mode 0640, and SIGUSR1 reopens it. Lines that a slow disk or reader does not
	take are dropped and counted. Default: *off*, and *text*.

	_/dev/stdout_, _/dev/stderr_, _/dev/fd/N_ and links to them name a descriptor
	that *spliced* was started with. They work under *user* and under systemd, for
	a *mirror* too.

*metrics* _ADDR_|*off*
	Serve Prometheus metrics at /metrics, and /healthz, which answers 503 while
	draining. Anyone who can connect can read them. Default: *off*.

*control* _PATH_|*off*
	The socket for *splicectl*(8), with mode 0600. Default: $SPLICED_CONTROL if
	that is set; otherwise _/run/spliced/control.sock_, or failing that
	_$XDG_RUNTIME_DIR/spliced/control.sock_. A default that is unwritable or in
	use gives only a warning.

*user* _NAME_
	Become this user after binding, and before opening logs and captures. All
	capabilities are dropped, but CAP_NET_BIND_SERVICE stays if a listener has a
	privileged port, so that a reload can add another, and CAP_NET_RAW stays for
	*source client*. A reload reads certificates and keys as this user. Default:
	no change.

*sandbox* *on*|*off*
	Deny spliced and its *check exec* programs new privileges and the system
	calls listed under *SANDBOX* in *spliced*(8). Turn it off for a check that
	needs *sudo*(8), a setuid program, file capabilities or a namespace.
	Default: *on*.

*pid-file* _PATH_
	Write the process ID here. The folder must exist. Default: none.

*max-connections* _N_
	The most connections that the whole process holds at once. Default: what the
	descriptor limit allows. At the limit, new clients wait in the kernel's queue.

*pipe-size* _SIZE_
	The size of the pipes that spliced bytes pass through, 4k to 1g. Smaller
	pipes are used where the kernel refuses this size. Default: 1m.

*drain-delay* _DURATION_
	After SIGTERM or SIGINT, answer 503 on */healthz* but keep accepting for this
	long, at most 1h. A load balancer in front of spliced then has time to stop
	sending clients. Reloads and upgrades are refused meanwhile, and a second
	signal stops spliced at once. The service manager's stop timeout must exceed
	this plus *drain-timeout*. Default: 0s, which *off* means too.

*drain-timeout* _DURATION_
	How long open connections may go on after SIGTERM or SIGINT, counted from the
	end of *drain-delay*. 0s ends them at once, and *off* waits for all of them.
	Default: 30s.

*resolver* _IP_[:_PORT_]...
	The name servers to ask for servers' names, such as 192.0.2.53 or
	\[2001:db8::53]:5353. Search domains still come from _/etc/resolv.conf_, which
	is read again when it changes. Default: the name servers in that file.

*include* _PATH_
	Read another file here. Repeatable, and allowed inside blocks. A _PATH_ with
	\*, ? or [ is a *glob*(7): its files are read in byte order of their names,
	and it may match none. A plain _PATH_ must exist.

*relay*, *coalesce*, *handshake-timeout*, *idle-timeout*, *half-close-timeout*, *keepalive*,
*socket-buffer*, *balance*, *connect-timeout*, *retries* and *queue-timeout* may stand
anywhere at the top level, as the default for every block and for targets that are addresses.

# LISTEN BLOCKS

*listen* _NAME_ *{* ... *}*

*bind* _ADDR_|*systemd:*_NAME_ [*mode=*_OCTAL_] [*owner=*_USER_] [*group=*_GROUP_]
	Accept connections here. Required and repeatable. \*:80 and :80 mean every
	IPv4 and IPv6 address, 0.0.0.0:80 every IPv4 address, and [::]:80 every IPv6
	address. A host name is resolved at start and at each reload. No two binds may
	overlap. *systemd:*_NAME_ takes the sockets that systemd passed with that
	FileDescriptorName=.

	The options are for the file of *unix:*_PATH_, to which a client needs write
	permission. *mode=* is exact, as in mode=660; the default is 777 less the
	umask. *owner=* and *group=* take a name or a number. They default to *user*
	and its group, or to the folder's group if the folder is setgid. If spliced
	was started with a group other than root, that group is the default. The file is
	never more open than asked. A reload applies the options that have changed,
	and fails if it may not: without root, spliced cannot change the owner, or
	choose a group that it is not in. Put the socket in a folder that *user* can
	write, or spliced cannot remove it or bind it in a reload.

*to* _TARGET_
	Where connections go that match no *route*. Required unless there are routes;
	without it, such clients are reset. It is an error if connections would come
	back to this listener, directly or through others. Host names other than
	localhost are not resolved for that check.

*route* [_condition_...] *to=*_TARGET_++
*route* [_condition_...] *sni-map=*_PATH_
	Send the clients that meet all the conditions to this target. Repeatable, and
	the first match wins. See *Routes*.

*fallback* _TARGET_
	Where a connection goes when its target has no usable server, when its attempts to
	connect have failed, or when it has waited for *queue-timeout*. Default: none;
	the client is reset.

*accept-proxy* *from=*_CIDR_[,_CIDR_...]
	Peers in these networks must start with a PROXY header, version 1 or 2; write
	*unix* for the peers of a unix socket. Others are served as ordinary clients,
	and a header from them is only data. The header's client address is then used
	for rules, routes, limits, hashing, logs and captures. After LOCAL or UNKNOWN,
	the peer's own is. A CRC32C is checked, except in a LOCAL header. Default: no header is
	read.

*allow* _CLIENTS_...++
*deny* _CLIENTS_...
	Admit or reset these clients. _CLIENTS_ is a network, an IP address, *all*, or
	*file:*_PATH_ with more networks and addresses (see *LISTS*). Repeatable. The
	first line that matches decides, however wide its network. A client that
	matches none is refused if there is any *allow*. An IPv4-mapped address counts
	as IPv4, and a client on a unix socket matches only *all*. Default: all are
	admitted.

*max-connections* _N_ [*per-client=*_N_]
	The most connections that this listener holds, in all and for one client.
	Further ones are reset at once. A client is an IPv4 address or an IPv6 /64;
	limits for one client do not apply on unix sockets. Default: no limit.

*connection-rate* _N_*/s*
	How many connections one client may open in a second, 1 to 1000000. As many
	may come at once. Further ones are reset. Default: no limit.

*bandwidth* _SIZE_*/s*
	The most bytes, not bits, that each direction of each connection moves in a
	second. Default: no limit.

*tls* *cert=*_PATH_ [*key=*_PATH_] [*client-ca=*_PATH_] [*alpn=*_ID_[,_ID_...]] [*tickets=on*|*off*] [*close-notify=required*|*optional*]
	End the clients' TLS here. Repeatable. See *TLS*. Default: bytes pass as they
	are.

*handshake-timeout* _DURATION_
	How long after its accept a client may take to send its PROXY header and what
	routes need, and to finish its TLS handshake. At least 1ms. Default: 5s.

*relay* *auto*|*splice*|*copy*|*kernel*
	How bytes move. *splice* keeps them in the kernel, and *copy* reads and
	writes them. Default: *auto*, which splices streams and copies small
	messages.

	*kernel* lets a BPF program pass small messages on without waking spliced,
	and copies bulk. It cannot go with *mirror*, *tls*, *bandwidth* or *coalesce*.
	It needs CAP_BPF, CAP_PERFMON and CAP_NET_ADMIN at the start. Where it cannot
	be had, the listener uses *auto*, and the log and *splicectl status* say why.

*coalesce* _DURATION_
	Let the bytes of a steady one-way stream wait up to this long, 2ms to 1m, so
	that they move in fewer and larger reads. That saves CPU and adds delay. Bytes
	in the other direction end the wait, and so do the sender's close and a reset.
	Bytes from a unix socket or over kernel TLS never wait. A sender of small
	writes without TCP_NODELAY also waits for our acknowledgements, which can
	double the delay. Default: *off*.

*idle-timeout* _DURATION_
	Reset a connection when no byte has moved in either direction for this long.
	At least 1ms. Default: *off*, which leaves dead peers to *keepalive*.

*half-close-timeout* _DURATION_
	The same, once one side has finished sending. Default: 10m, or the idle
	timeout if that is shorter.

*keepalive* _DURATION_
	Send TCP keepalive probes to the client and the server after this much
	silence, 1s to 9h, or *off*. Default: 60s.

*socket-buffer* _SIZE_
	The most kernel memory for each direction of each socket, towards the client,
	the server and shadows, 16k to 1g. It also caps what a direction holds in a
	pipe or buffer. The kernel may pass it by one packet, and cuts it down to twice
	net.core.rmem_max and wmem_max. A stream moves at most about half of _SIZE_ in
	each round trip. On a socket from systemd, the receive buffer stays at least
	128k. Before Linux 5.14, removing it needs a restart. Default: the
	kernel sizes the buffers, up to several MiB each.

*mirror* *file* _PATH_ [_option_...]++
*mirror* *pipe* _PATH_ [_option_...]++
*mirror* *stdout* [_option_...]
	Copy the relayed bytes to a file, a FIFO or standard output. Repeatable. The
	folder must exist; a missing file or FIFO is made with mode 0600. A slow
	reader or a full disk never slows traffic: the mirror loses those bytes and
	shows a gap.

*mirror* *shadow* _TARGET_ [*sample=*] [*client=*] [*first=*] [*buffer=*]
	Send each client's bytes to a second server too, and discard its answers.
	The target is an upstream's name or an address. Repeatable. A shadow that is
	slow or dead is reset and counted; it never delays real traffic, and never
	gets a stream with a hole. *buffer* is shared by the listener's connections
	to this target. A client that sends more than *first* has its shadow reset
	after that much.

	A shadow repeats side effects: what a client writes, mails or pays for, the
	shadow does again. It cannot get past TLS or a log-in with a challenge, since
	the client answers only the real server. Where the listener ends TLS, the
	shadow gets plain text. Its upstream cannot have *tls*.

## Routes

*sni=*_PATTERN_
	The server name in the TLS ClientHello. Letter case and a last dot are
	ignored. \*.example.com matches one label or more before example.com, and not
	example.com itself. Write international names in their xn-- form.

*sni-map=*_PATH_
	A file with a _PATTERN_ and a _TARGET_ on each line (see *LISTS*), in place of
	*sni=* and *to=*. Within it the most specific pattern wins.

*alpn=*_ID_
	A protocol that the client offers, such as h2. With *tls*, the one agreed.

*protocol=tls*|*ssh*|*http*
	What the client's first bytes look like. *http* is a request with any method,
	or HTTP/2's preface.

*client=*_CIDR_
	The client's network or address.

Nothing is decrypted for routing, and the server gets every byte that was read.
A client whose route follows from its address alone is never waited for. Any
other that stays silent is routed by its address after *handshake-timeout*, but
one that stops in the middle of a ClientHello is reset. *-t* warns of routes that
can never match.

## Mirror options

*format=pcapng*|*text*|*hex*|*raw*
	*pcapng* is for Wireshark and tcpdump, *text* and *hex* are for reading, and
	*raw* is the bytes alone, with no sign of a gap. Default: *pcapng*, or *text*
	for *mirror stdout*.

*direction=both*|*client*|*server*
	Whose bytes to take, named by their sender. Default: *both*.

*sample=*_N_*%*
	The share of connections to take, with up to four decimals. Default: 100%.

*client=*_CIDR_
	Take only clients in this network, such as 10.0.0.0/8, or with this IP
	address. Default: all.

*first=*_SIZE_
	Take only this much from the start of each direction. Default: all.

*port=*_N_
	The server port to write into the capture, by which Wireshark picks its
	dissector. Default: the server's own.

*buffer=*_SIZE_
	How much may wait for a slow reader or disk, 64k to 1g. Default: 16m.

*max-size=*_SIZE_
	Rotate the file at this size, at least 1k. Only for *mirror file*. Default:
	never.

*keep=*_N_
	How many rotated files to keep beside the current one, 1 to 1000000. Needs
	*max-size*. Default: all.

Mirrors may share a path if they agree on *file* or *pipe*, *format*, *buffer*,
*max-size* and *keep*.

# UPSTREAM BLOCKS

*upstream* _NAME_ *{* ... *}*

*server* _ADDR_|*srv:*_NAME_ [_option_...]
	A server. Required and repeatable. See *Server options* and *Names*.

*balance* _METHOD_
	How a server is chosen. Default: *round-robin*.

	- *round-robin*: each in turn, as often as its weight says, evenly mixed.
	- *least-connections*: the one with the fewest connections for its weight,
	  counted over all workers.
	- *random*: the less busy of two that are drawn by weight.
	- *first*: the first in the list that has room.
	- *single*: one server gets everything until it is unusable. Traffic does
	  not return to it when it recovers.
	- *hash* [*client*]: by the client's IP address. Every spliced with the same
	  server addresses and weights chooses alike. A server that fails moves only
	  its own clients, and one that is removed moves few others.
	- *hash sni*: the same by the TLS server name, or by the address of a client
	  that sends none.

*connect-timeout* _DURATION_
	How long one attempt to connect may take, its TLS handshake included.
	A client waits as long again for a free local port. At least 1ms. Default: 5s.

*retries* _N_
	How many more attempts follow a failed connect, 0 to 100. Each prefers a
	server that the connection has not tried. Nothing is retried once a server
	has accepted. An address that this machine has no route to uses up no attempt.
	Default: 2.

*queue-timeout* _DURATION_
	How long a client may wait, in order of arrival, while all servers are full or
	await their first check or DNS answer. A client that resets leaves the queue.
	Default: 5s.

*source* _IP_...|*client*
	Connect from these addresses of this machine. Each has its own range of
	ports. Default: the kernel's choice.

	*client* connects from the client's own address. That needs CAP_NET_RAW,
	servers of the client's address family, and routing that brings their answers
	back to this machine. Checks still come from the machine's address.

*send-proxy* *off*|*v1*|*v2*
	Start each connection to a server with a PROXY header, before any TLS. *v2*
	passes on the TLVs of a header that was accepted, and adds the server name and
	ALPN protocol if the listener has read them; without *tls* that is the
	client's first offer. Default: *off*.

*tls* [*ca=*_PATH_] [*name=*_HOST_] [*cert=*_PATH_] [*key=*_PATH_] [*verify=on*|*off*] [*alpn=*_ID_[,_ID_...]] [*close-notify=required*|*optional*]
	Speak TLS to the servers. See *TLS*. Default: bytes pass as they are.

*check* _KIND_ ...
	Test each server at intervals; see *Checks*. Repeatable: all must pass.
	Without a check, three failed connects in a row sideline a server for 10
	seconds, unless it is the last one.

*on-down* *keep*|*close*
	What happens to the connections of a server that goes down. Default: *keep*.

*on-up* *keep*|*close-backups*
	What happens to connections to backups and to the listener's *fallback* when
	an ordinary server is usable again. A client that fell back while the
	servers were up, but full or refusing, stays there. Default: *keep*.

## Server options

*name=*_NAME_
	Unique in its upstream. Default: the address.

*weight=*_N_
	Its share of connections, 0 to 65535. With 0 it gets none. Default: 1.

*backup*
	Use it only while no other server is usable. Only the first usable backup
	gets traffic. A retry that finds the other servers tried or full goes to a
	backup too, except under *balance single* or *on-up close-backups*.

*max-connections=*_N_
	The most connections that it gets at once. Default: no limit.

*check-port=*_N_
	The port for this server's checks. Needs a *check*.

*family=ipv4*|*ipv6*
	Ask for and use only these addresses of a name, or of its SRV targets. It is
	an error with an address of the other family or a unix socket. Default: both.

## Names

Each address of a host name counts as a server, with the options of its line.
Names and SRV targets are looked up in _/etc/hosts_ and then in DNS, and again
when the answer or a CNAME record on the way expires, every 1 to 30 seconds. A
lookup that fails, or finds no such name, keeps the last answer and is repeated
every second. IPv4 and IPv6 each keep their own last answer. A lookup never stops
spliced from starting.

*srv:*_NAME_ takes hosts, ports and weights from SRV records. Only the lowest
priority that has a usable server gets traffic. A record's weight replaces
*weight=* unless that is 0, and a record's weight of 0 counts as 1.

A certificate is verified against the SRV record's target unless *tls* or the
check has *name=*. Since DNS chooses that target, spliced warns of it.

## Checks

With a check, a new server is _unchecked_ and gets no traffic. Its first check
runs at once and decides alone whether it is _up_ or _down_. A reload or a DNS
change keeps the state of each address that stays.

A check that a reload or an upgrade adds or changes takes no server down until it
has passed on some server of the upstream. The log and *splicectl* warn if it
does not. A shorter *timeout=* is such a change, and so are new *tls*,
*send-proxy* or *source* settings and new certificate files. A changed
*check-port=* must pass on a server that has the same one.

Timeouts and connection errors count towards *fall*. For a wrong answer, see
*wrong-answer=*. A check that cannot be run here, for lack of a local port, a
*source* address, memory or its program, changes nothing and is warned of.

*check tcp* [*close=reset*|*fin*] [_option_...]
	Passes if a connection can be made, and a TLS server accepts our certificate.
	*close=* is how it ends: PostgreSQL logs each reset, and MariaDB blocks a host
	after many plain closes. Default: *reset*. After a PROXY header or with TLS,
	it never resets.

*check http* _PATH_ [*status=*_LIST_] [*method=*_WORD_] [*host=*_HOST_] [*header=*_TEXT_] [_option_...]
	Passes if the status is in _LIST_, such as 200-299,429; any other status is a
	wrong answer. _PATH_ starts with / or is \*. *host=* sets the Host header, which
	is otherwise the name sent as SNI or, if there is none, the address.
	*header=* is repeatable: header="Name: value". Defaults: 200-299 and GET.

*check exec* _PROGRAM_ [_ARGUMENT_...] [_option_...]
	Passes if the program exits with status 0; any other is a wrong answer. No
	shell is used. A bare name is looked for beside the conf and then on the PATH.
	The environment has SPLICED_SERVER_ADDRESS and SPLICED_SERVER_PORT. The
	program inherits the *sandbox*. Its soft limit on descriptors is the one that
	spliced was started with, or 1024 if that was the hard limit.

*check script* [_option_...] *{* _step_... *}*
	Connects and runs the steps in order. Their text may hold any bytes.

*send* _TEXT_
	A step that sends _TEXT_.

*expect* _TEXT_ [*fail=*_TEXT_]
	A step that reads until _TEXT_ appears, searching on from the last match. If
	the text of *fail=* comes first, that is a wrong answer.

## Check options

*port=*_N_
	The port to check, unless the server has *check-port=*. Default: the server's
	own port.

*send-proxy=off*|*v1*|*v2*
	Start with a PROXY header: LOCAL in version 2, and the check's own addresses
	in version 1. Default: as the upstream on the server's own port, and *off* on
	another.

*tls=off*|*on*|*no-verify*
	Speak TLS, with the upstream's client certificate if it has one. Default: *on*
	if *ca=* or *name=* is given; otherwise as the upstream on the server's own
	port, and *off* on another.

*ca=*_PATH_, *name=*_HOST_
	As for the upstream's *tls*, whose values are the defaults. These two,
	*send-proxy=* and *tls=* are not for *check exec*.

*interval=*_DURATION_
	The time between checks, at least 1ms. Default: 2s.

*timeout=*_DURATION_
	How long a check may take. Default: the interval.

*rise=*_N_, *fall=*_N_
	How many passes in a row bring a server up, and how many failures take it
	down, 1 to 1000. Defaults: 2 and 3.

*wrong-answer=down*|*count*
	Whether a wrong answer takes the server down at once, or counts towards
	*fall*. Default: *down*.

# TLS

spliced speaks TLS 1.3, and 1.2 with ECDHE and AES-GCM or ChaCha20. Files are
PEM, DER, PKCS#7 or PKCS#12, with their contents in any order. They are read by
*-t*, at the start and at each reload, which all fail if a key is missing, has a
passphrase or does not match its certificate. They warn of a certificate that
has expired, is not yet valid or has under 14 days left.

A close_notify ends one direction, as a FIN does. Both blocks have this option:

*close-notify=required*|*optional*
	With *required*, a stream that ends without close_notify counts as a reset,
	and the other peer is reset. With *optional*, a FIN between two records is a
	clean end, as redis-cli, Python and Node need. An attacker can then cut a
	stream short unnoticed, unless its protocol marks its own ends. Default:
	*required*.

## Towards clients

A client gets the first certificate that has the name it asks for, or else one
with the nearest wildcard above it, or else the listener's first. The options are
those of the line chosen. So an RSA and an ECDSA certificate cannot share a name:
*-t* warns that the second is not used.

*cert=*_PATH_
	The certificate and its intermediates. Required.

*key=*_PATH_
	Its private key. Default: in the certificate's file.

*client-ca=*_PATH_
	Demand a client certificate from one of these authorities. Revocation is not
	checked. The client picks the line by the name that it asks for, so give this
	on every line unless routes keep those names apart; *-t* warns of a target
	that can be reached both ways. Default: none is asked for.

*alpn=*_ID_[,_ID_...]
	The protocols to agree to, best first. A client that offers only others is
	refused. Default: none is agreed.

*tickets=on*|*off*
	*off* sends no session tickets, so TLS 1.3 clients cannot resume. Use it for
	clients that only write: closing with a ticket unread makes their kernel
	reset the connection and drop their last bytes. Default: *on*.

## Towards servers

*ca=*_PATH_
	The authorities to trust. As for *client-ca=*, an intermediate needs no root
	beside it. Default: the system's.

*name=*_HOST_
	The name or IP address that the certificate must be for. A name is also sent
	as SNI. Default: the host of the *server* line or SRV record, and localhost
	for a unix socket.

*cert=*_PATH_, *key=*_PATH_
	A client certificate, and its key unless that is in the same file. Default:
	none.

*verify=on*|*off*
	*off* accepts any certificate. Default: *on*.

*alpn=*_ID_[,_ID_...]
	The protocols to offer when none was agreed with the client. Checks without
	*port=* offer them too, but *check http* offers only http/1.1, if it is
	listed. Default: none.

A failed handshake counts as a failed connect. Where the listener ends TLS, the
server is offered the ALPN protocol that was agreed with the client.

# LISTS

The files of *allow*, *deny* and *sni-map=* follow *GRAMMAR* for comments, quotes,
expansions and line ends. They are read with the conf, so a change needs a reload,
and they count towards its size. A file that many lines name is read, counted and
held in memory once.

# FILES AS TARGETS

With *file:*_PATH_, spliced sends the file as it is and then ends its stream.
What the client sends is discarded. _PATH_ must be a regular file when the conf
is read, and is opened again for each connection.

To change the file, rename a new one over it: clients in mid-transfer get the old
one whole. If it is missing or unreadable, or shrinks or is written to while it
is being sent, the client is reset.

# ERRORS

One run reports all errors, in file order:

```
spliced.conf:2:1: unknown directive "wokers"; did you mean "workers"?
spliced.conf:7:5: duplicate "to"; the first is at spliced.conf:6:5
```

For a line from a conf of HAProxy or nginx, the error says how to write it here.

# LIMITS

[[ *What*
:[ *Limit*
|  a conf, with its includes and expansions
:  64 MiB
|  included files
:  100,000, nested 16 deep
|  a word, after expansion
:  64 KiB
|  words in one directive
:  1,000,000
|  nested expansions
:  8 deep
|  messages from one run
:  1,000
|  a PROXY header
:  107 bytes in version 1, 64 KiB in version 2
|  a ClientHello that routes read
:  64 KiB, in any number of records
|  clients with nothing open whose rate is remembered
:  65,536 for each listener
|  a request to the control socket
:  64 KiB
|  a request for metrics
:  8 KiB

Below these limits, the time to load grows in step with the size of the conf.

# SEE ALSO

*spliced*(8), *splicectl*(8)
