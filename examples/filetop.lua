-- The files from which most bytes are read, in all or every so many seconds:
-- perfbpf examples/filetop.lua [SECONDS] -- grep -r main /usr/include
local S_IFMT, S_IFREG = 0xf000, 0x8000
local bytes = pb.sum { keys = { "comm", "inode", "file" }, unit = "bytes", max_keys = 65536 }

assert(pb.probe({
  "syscalls:sys_exit_read", "syscalls:sys_exit_readv", "syscalls:sys_exit_pread*",
  "syscalls:sys_exit_sendfile*", "syscalls:sys_exit_splice", "syscalls:sys_exit_copy_file_range",
}, function(ctx)
  local fd = ctx.fd or ctx.in_fd or ctx.fd_in
  local file = fd and ctx.ret > 0 and k.current().files.fdt.fd[fd + 1]
  if file and file.f_inode.i_mode & S_IFMT == S_IFREG then
    local entry = file.f_path.dentry
    local directory = k.string(entry.d_parent.d_name.name, 64)
    local name = ".../" .. k.string(entry.d_name.name, 128) -- only the end of the path is known
    if directory ~= "/" then name = ".../" .. directory .. "/" .. k.string(entry.d_name.name, 128) end
    bytes:add(k.comm(), file.f_inode.i_ino, name, ctx.ret)
  end
end, target))

local function report() print(bytes:drain():top(20) .. "\n") end
assert(pb.run { target, arg[1] and pb.timer(tonumber(arg[1]) or arg[1], report) })
report()
