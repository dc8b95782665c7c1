splicectl(8)

# NAME

splicectl - watch and control a running spliced

# SYNOPSIS

*splicectl* [*-s* _SOCKET_] [*--json*] _COMMAND_ [_OPTION_]...

# DESCRIPTION

*splicectl* talks to *spliced*(8) over its control socket, which only root and
the daemon's user may open.

On a terminal, numbers are rounded and have units, and a table leaves out the
columns that do not fit unless given *--wide*. Into a pipe or file, tables have
all columns, sizes are exact bytes, times are seconds, and no cell has a space
in it. Control characters in the daemon's text are shown as escapes. Scripts
should use *--json*.

*IN* is what clients send, and *OUT* is what servers send.

# OPTIONS

These may stand before or after the command.

*-s*, *--socket* _PATH_
	The control socket, if the conf names one with *control*.

*--json*
	Print one line of JSON. Errors still go to standard error, as text.

*--timeout* _DURATION_
	How long to wait for an answer: 10s, or 1m for *reload* and *upgrade*. The daemon may
	still carry out a request that timed out.

*-h*, *--help*
	List the commands, or describe one.

*-V*, *--version*
	Show the version.

# COMMANDS

*status* [*--wide*]
	Totals since the start, for the daemon and each listener, server, mirror,
	shadow and tap, and the finishers that upgrades have left. A server is
	*ACTIVE* if the balancer may choose it now, and *LIMIT* is its
	*max-connections*.

	*Bytes* shows which paths bytes took; with *relay auto*, small messages are
	copied on purpose. *Fast path* says whether a stream had to be copied for
	want of a pipe, why, and what to change. *Queue*, *Server down*, *Mirror
	loss*, *Log loss*, *Last reload* and *Last upgrade* appear only when there is
	trouble. *Kernel relay* appears if a conf has had *relay kernel*, and says how
	full its map is, or why *auto* is used. *TLS* appears if the conf has it, and
	says whether the kernel can encrypt, and how many sessions it and OpenSSL have
	taken.

*top* [*-i*, *--interval* _DURATION_] [*-n*, *--count* _N_]
	Live rates of listeners, servers and the busiest connections, every second
	by default. *q* quits. If the daemon goes away, *top* waits for its return.
	A connection that wakes from a long rest shows *-* for its rate until the
	next sample.

	With *--count* or *--json*, or when not on a terminal, it prints one sample
	after another. A sample that fails counts towards _N_, and makes the exit
	status 1.

*connections* [*--wide*] [_FILTER_]
	Live connections, oldest first. *CLIENT* connected to our *LOCAL* address,
	and we connected from *SOURCE* to *SERVER*. For each direction there are the
	bytes passed on, the time since one moved, the bytes that wait in sockets
	and pipes, and the path that the latest took. *SNI* is the TLS server name, and
	*CLIENT-TLS* and *SERVER-TLS* say who encrypts towards that peer: *kernel* or
	*openssl*. A client is *handshaking* until its target is known.

*kill* _FILTER_ | *--all*
	Reset connections, towards both peers, and say how many. Finding none is a
	failure only with *--id*.

*server* *drain*|*disable*|*enable* _UPSTREAM_/_SERVER_ [*--wait*]
	*drain* gives the server no new connections. *disable* also stops its checks
	and, with *on-down close*, resets its connections. *enable* undoes both; the
	server must first pass its checks again. _SERVER_ is a name or an
	address, and a name stands for all the addresses that it has now.

	*--wait* returns when the server has no connection left or, after *enable*,
	when it is up and has passed a check that began after the command. It fails on
	a contrary order, or after *--timeout* if that is given. A timeout does not
	undo the order.

	Orders last through reloads, upgrades and DNS changes, until a reload removes the
	server or the daemon is restarted.

*server* *weight* _UPSTREAM_/_SERVER_ _N_
	Set the weight, from 0 (no new connections) to 65535. It also ends when a
	reload changes the server's weight in the conf.

*reload*
	Read the conf again, and return once it is in force. Warnings go to standard
	error. If the reload fails, nothing changes and the reason is printed. This
	and *upgrade* wait up to 2.5 seconds for checks that have changed, and warn of
	one that passes on no server.

*upgrade*
	Make the daemon replace itself with the program that is now at the path it
	was started from, and return once that serves. It reads the conf again and
	keeps the PID, every connection, the counters, health and captures. Taps and
	shadows end. TLS connections finish in a child that runs the old program,
	which *status* lists as a finisher. If the upgrade fails, the old program
	serves on and the reason is printed.

*tap* [_FILTER_] [*-w*, *--write* _FILE_|*-*] [_OPTION_]...
	Copy the bytes of the connections that match, open ones and new ones. See
	*TAP* below.

*extcap* _OPTION_...
	A tap as the capture interface *spliced* of Wireshark and tshark, which run
	this through the link _spliced-extcap_ in their extcap folder. The
	interface's settings are those of *tap* and the filter. Wireshark passes
	*--extcap-interfaces*, *--extcap-version*, *--extcap-interface*,
	*--extcap-dlts*, *--extcap-config*, *--capture* and *--fifo*. A capture
	filter (*--extcap-capture-filter*) is refused.

# TAP

A terminal gets text, with times in UTC and control bytes escaped: clients'
bytes are green, and servers' yellow. A file or pipe gets pcapng. Traffic never
waits for a tap: what is not read in time is counted, and shown as a gap.

Standard error says how many open connections match and, at the end, why the tap
ended and what was lost. With *--json* these are two lines of JSON, on standard
output unless the capture goes there.

A tap ends with status 0 on INT, TERM or HUP, after *--duration*, when its
output is closed, and when the daemon exits or upgrades. The daemon then has 2s
to hand over what it has queued. If the output is stuck, a second Ctrl-C or 5s
ends the wait, with status 1. Up to 8 taps run at once, and they last through
reloads.

The filter is tried once on each connection: when the tap starts, or when the
connection reaches its server. So *--idle* picks those that are idle now. An
*--id* whose connection has ended is an error.

*-w*, *--write* _FILE_|*-*
	A file, FIFO or device to write; *-* is standard output. *splicectl* opens
	it, not the daemon. A file gets mode 0600. One that is not empty is replaced
	only if it is a capture of spliced's in the same format, other than *raw*.

*--format* *pcapng*|*text*|*hex*|*raw*
	As for a mirror. A terminal takes only *text* and *hex*.

*--direction* *both*|*client*|*server*
	Whose bytes to take.

*--first* _SIZE_
	Take this much of each direction, from where the tap joins it.

*--port* _N_
	The server port in the capture, which picks Wireshark's dissector.

*--buffer* _SIZE_
	The daemon's memory for bytes that wait to be read: 16m, from 64k to 1g.

*--duration* _DURATION_
	Stop after this long.

# READING CAPTURES

These commands need no daemon. _FILE_ is a capture of spliced's, tcpdump's or
Wireshark's, or *-* for standard input. It may be pcap or pcapng, or several
such files of one format joined by *cat*(1), and it may be gzipped. For zstd, xz,
lz4 or bzip2, unpack it into a pipe, as in *zstd -dc* _FILE_ *| splicectl flows -*.
A long read shows its progress on a terminal.

TCP is found inside these, also when they are nested:

- Links: Ethernet, Linux cooked, NFLOG, raw IP and loopback, with VLAN, MPLS,
  PPPoE or SNAP headers.
- Tunnels: VXLAN (UDP ports 4789 and 8472), VXLAN-GPE (4790), Geneve (6081),
  GRE (also on 4754), ERSPAN, MPLS in UDP (6635), and IP in IP.

A warning counts the other packets by kind, such as UDP or ESP.

A _flow_ is one TCP connection. Flows are numbered from 0, as Wireshark's
*tcp.stream*. Retransmitted and reordered segments are put right. A _gap_ is
bytes that were sent but are not in the capture: dropped, or cut off by a snap
length. Without a handshake, the lower port is taken for the server's.

A flow in a tunnel has the inner addresses. The same addresses under two VNIs or
GRE keys are two flows, where Wireshark may see one. But if the sequence numbers
agree, a connection stays one flow when each direction has its own VNI, or when
its packets appear outside the tunnel too, as with *tcpdump -i any*.

IPv4 and IPv6 fragments are joined. If one is missing, the rest of that packet is
a gap, whose length may be understated. If the first is missing, only later
packets can show whose gap it is. A stream that has none, and could have sent
it, gets the note *lost-fragment*; *extract* and *replay* treat that as a gap.

A last block that is cut short gives a warning. Damage elsewhere, and gzip data
that is cut short, end the read: what came before is printed, and the command
fails.

*flows* [*--wide*] _FILE_
	List the flows. *END* is *closed*, *client-reset*, *server-reset* or *open*.
	For spliced's own captures it is the reason in the access log, and *ID*,
	*LISTENER* and *SERVER* are filled in. *NOTES* may hold *no-start* (the
	capture joined late), *client-only* or *server-only* (the mirror's
	*direction=*), *cut* (its *first=*), *lost-fragment* and *tunnel=*_N_ (the VNI
	or GRE key; in JSON, the field *tunnel*). A connection that goes on in the
	next rotated file is a new flow there, with the same *ID*.

*extract* _FILE_ *--flow* _N_ *--direction* *client*|*server*
	Write the bytes that this side sent to standard output, escaped if that is a
	terminal. If there are gaps, the bytes around them are written and the exit
	status is 1. A missing start or a cut end only gives a warning.

*grep* [*--hex*] _PATTERN_ _FILE_...
	Find literal bytes, up to 4,096, in the flows' streams: across packets, but
	never across gaps or in headers. With *--hex*, _PATTERN_ is pairs of hex
	digits, with or without spaces or colons between them. Put *--* before a
	pattern that starts with a dash.

	Each match is a line, _FILE_:_FLOW_:_DIRECTION_:_OFFSET_:_CONTEXT_, or with
	*--json* an object on a line. Matches do not overlap. _CONTEXT_ is the match
	and up to 32 bytes on each side, escaped, and stops at the packet's end.
	_OFFSET_ counts from the stream's first byte, gaps included; in spliced's own
	captures, also if that byte is in an earlier file. A file is searched on up
	to 8 CPUs, and a pipe or a gzipped file on one.

Time grows in step with the unpacked file, and memory is bounded. These limits
apply:

- 64 MiB of segments may wait for a missing one. Then the oldest hole becomes a
  gap, with a warning.
- 32 MiB of IP fragments may wait, each for 30 seconds of the capture. Then the
  oldest packet is given up, with a warning. IPv4 uses its ids again, so its
  fragments are not joined if over 32,768 TCP segments lie between them.
- Past 262,144 open flows, the one that has been silent longest ends as
  *unknown*, with a warning.
- A packet that comes after its flow and 65,536 others have ended starts a new
  flow. Bytes that come over a second after a reset are left out, with a
  warning. A SYN that comes then, or after both FINs, starts a new flow, even a
  repeated one.
- TCP inside ICMP errors or other tunnels is not read, so Wireshark may number
  such a capture differently.

# REPLAY

*replay* _FILE_ *--to* _ADDR_ [*--flow* _N_] [*--speed* _X_|*max*] [*--wait* _DURATION_] [*--compare*] [*--force*]

Sends what the clients in a capture sent to the server at _ADDR_, which is
_HOST_:_PORT_ or *unix:*_PATH_. It needs no daemon. _FILE_ is read twice, so it
cannot be a pipe.

*Replay repeats side effects*, as *mirror shadow* does: whatever the clients
wrote, deleted or paid for happens again. Neither can get past TLS or a log-in
with a challenge, such as PostgreSQL's SCRAM, since the recorded client answered
another challenge.

Connections open, send, half-close, close and reset in the recorded order and at
the recorded times. Each of these steps also waits for all answers that came
before it, on any connection, so one slow answer holds up the rest. A connection
that is open at the capture's end is closed there. A flow fails if connecting or
sending makes no progress for 10 seconds, or for *--wait* if that is longer.

*--flow* _N_
	Only this flow, as *flows* numbers them.

*--speed* _X_|*max*
	Divide the pauses by _X_, from 0.001 to 1000000. *max* makes none, but still
	waits for answers. Default: 1.

*--wait* _DURATION_
	How much longer than in the capture an answer may take, before it counts as
	shorter and the replay goes on. Once a flow's answers differ, one that has
	begun ends after 100 ms of silence. Default: 2s.

*--compare*
	For each flow whose answer is different, shorter or longer, show the offset
	of the first such byte, counted from 0, and up to 32 escaped bytes from
	before it, from the capture and from the server. An answer counts as longer
	only if the capture has the server's close or reset. What a server sends
	long before its turn waits in a nameless file in *TMPDIR*.

*--force*
	Also replay flows that have a gap or no start, or that a mirror took only
	part of. Missing bytes are left out. Without it, one such flow means that
	nothing is sent.

The exit status is 1 if a flow is refused, fails or, with *--compare*, differs.

*--json* gives *flows*, in the order of their ends, each with *flow*,
*sent_bytes*, *received_bytes*, *error* and, with *--compare*, *difference*.
That is null or has *kind*, *offset*, *timed_out*, *before*, *recorded* and
*replayed*. The totals follow: *complete*, *sent_bytes*, *received_bytes*,
*failed* and *differing*.

# FILTER

All that are given must hold. An unknown listener, upstream or server is an
error.

*--id* _N_
	The connection with this id, as in the access log.

*--listener* _NAME_, *--upstream* _NAME_
	Accepted by this listener, or sent to this upstream.

*--server* _NAME_
	Sent to the server with this name or address.

*--client* _CIDR_|_IP_|_IP_:_PORT_
	From this network or address.

*--sni* _PATTERN_
	Asked for this TLS server name or, with '\*.example.com', for one below it.
	The name is known only where the listener ends TLS, or reads the hello for a
	route or for *balance hash sni*.

*--idle* _DURATION_
	No byte has moved in either direction for this long, such as *90s* or *1h*.

*--source-port* _N_
	Our port towards the server, which the server knows as its client's port.

*--all*
	Every connection. It cannot be combined with the others.

# ENVIRONMENT

*SPLICED_CONTROL*
	The socket, unless *-s* is given. With neither, *splicectl* tries
	_/run/spliced/control.sock_ and then _spliced/control.sock_ under
	*XDG_RUNTIME_DIR*.

*TMPDIR*
	Where *flows* sorts a long list, and *replay* keeps early answers; _/tmp_ if
	unset.

*NO_COLOR*
	If not empty, turns colors off.

# EXIT STATUS

0 if done, 1 if the command failed, 2 for wrong arguments. *grep* exits 0 on a
match, 1 on none, and 2 on any failure.

# EXAMPLES

Find the real client of a session that PostgreSQL lists with port 41234:

	splicectl connections --source-port 41234

Reset one listener's connections that have been silent for an hour:

	splicectl kill --listener postgres --idle 1h

Restart one of several servers that have a check, with no failed client. Go on
only if the command before has succeeded:

	splicectl server drain web/app1 --wait --timeout 10m

	systemctl restart app

	splicectl server enable web/app1 --wait --timeout 10m

Watch that session's bytes, or all of a listener's in Wireshark:

	splicectl tap --source-port 41234

	splicectl tap --listener postgres -w - | wireshark -k -i -

Find which connection sent a statement, and save all that its client sent:

	splicectl grep 'DROP TABLE' pg.pcapng++
	splicectl extract pg.pcapng --flow 7 --direction client >sent

# SEE ALSO

*spliced*(8), *spliced.conf*(5)
