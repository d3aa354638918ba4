-- Each TCP connection as it ends, with its addresses, bytes and lifetime: perfbpf examples/tcplife.lua -p PID
local ROW = "%-8s %-16s %-15s %5s  %-15s %5s %10s %10s %8s"
local AF_INET, IPPROTO_TCP, SHUT_BOTH_WAYS = 2, 6, 3
local SYN_SENT, SYN_RECV, CLOSE, LISTEN = 2, 3, 7, 10
local SOCK_DONE = assert(pb.type "enum sock_flags").values.SOCK_DONE
local connections = pb.table { max_keys = 65536 } -- by socket; only the target's get a pid

local function report(ctx, connection, tcp, fins)
  local is_v4 = ctx.family == AF_INET
  local here = is_v4 and k.name("ip", ctx.saddr) or k.name("ip", ctx.saddr_v6)
  local there = is_v4 and k.name("ip", ctx.daddr) or k.name("ip", ctx.daddr_v6)
  local unsent = (tcp.write_seq - tcp.snd_nxt) & 0xffffffff
  print(ROW:format(connection.pid, connection.comm, here, ctx.sport, there, ctx.dport,
    tcp.bytes_sent - tcp.bytes_retrans + unsent, tcp.bytes_received - fins,
    (k.time() - connection.start) // 1000000))
end

-- Most changes of state come with a packet, whichever task is running. Only connect() is its owner's.
assert(pb.probe("sock:inet_sock_set_state", function(ctx)
  if ctx.protocol ~= IPPROTO_TCP then return end
  local socket, connection = k.cast("struct sock", ctx.skaddr), connections[ctx.skaddr]
  if ctx.newstate == SYN_SENT then
    connections[socket] = k.in_target() and { start = k.time(), pid = k.pid(), comm = k.comm() } or nil
  elseif ctx.oldstate == LISTEN and ctx.newstate == SYN_RECV then
    connections[socket] = { start = k.time() }
  elseif connection and (ctx.newstate == CLOSE or socket.sk_shutdown == SHUT_BOTH_WAYS) then
    local fins = socket.__sk_common.skc_flags >> SOCK_DONE & 1 -- the peer's FIN counts as a byte
    if connection.pid then report(ctx, connection, k.cast("struct tcp_sock", socket), fins) end
    connections[socket] = nil
  end
end, target, { filter = false }))

assert(pb.probe("syscalls:sys_exit_accept*", function(ctx)
  if ctx.ret < 0 then return end
  local file = k.current().files.fdt.fd[ctx.ret + 1]
  local connection = connections[k.cast("struct socket", file.private_data).sk]
  if connection then connection.pid, connection.comm = k.pid(), k.comm() end
end, target))

print(ROW:format("PID", "COMM", "LOCAL", "PORT", "REMOTE", "PORT", "SENT", "RECEIVED", "MS"))
assert(pb.run { target })
