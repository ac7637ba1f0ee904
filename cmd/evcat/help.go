package main

const help = `evcat copies between its standard input and output and a socket.

Usage:
  evcat [flags] HOST PORT          connect (also HOST:PORT)
  evcat -l [flags] [HOST] PORT     listen, on every address unless HOST is given
  evcat -z [flags] HOST PORT...    scan ports, ranges (20-25) and lists (80,443)
  evcat -U [-l] [flags] PATH       use a unix socket
  evcat [flags] ws[s]://HOST/PATH  speak WebSocket: each line is a message

PORT is a number or a service name. Flags may be clustered (-lvp 1234, -w5) and
may follow the operands.

Flags:
  -l            listen for one client
  -k            with -l, go on listening, for one client at a time
  -echo         with -l, serve many clients and send back what each sends
  -z            only test whether the ports are open
  -u            use UDP
  -U            use a unix socket (@NAME is abstract, on Linux)
  -4, -6        use only IPv4, or only IPv6
  -n            do not look up host names
  -p PORT       the local port: to listen on, or to connect from
  -s HOST       the local address: to listen on, or to connect from
  -C            send CRLF for each LF that lacks a CR
  -d            do not read stdin, and end when the peer does
  -N            half-close at the end of stdin (the default)
  -no-shutdown  do not half-close, for a server that takes that for a departure
  -q SECONDS    quit so long after all of stdin has been sent
  -w SECONDS    give up on a connect, or end a connection, that is idle so long
  -rate BYTES   move at most so much a second each way (500, 64k, 1.5M)
  -v            tell of connections on stderr
  -h            print this

TLS:
  -tls              use TLS; each flag below implies it
  -cert FILE        this end's certificate, in PEM; a listener needs one
  -key FILE         its private key, if that is not in the same file
  -ca FILE          trust only these authorities; with -l, demand a certificate
  -servername NAME  the name to ask for and verify, in place of HOST
  -insecure         do not verify the server

Examples:
  evcat -l 9000 > copy             receive a file,
  evcat localhost 9000 < file      and send it
  evcat -lk -echo 127.0.0.1 7000   run an echo server
  evcat -zv localhost 20-25 http   see which ports are open

The exit status is 0 for a normal end, 1 for a failure and 2 for bad usage.
SIGINT and SIGTERM give 130 and 143, or 0 with -k or -echo.
`
