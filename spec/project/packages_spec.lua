local needs = require "spec.support.needs"
local support = require "spec.support"

-- Runs scripts/packages.sh on a make-believe machine, whose package tools only print what they are
-- asked. Every package is installed there but those in `lacks`.
local function on_machine(machine, groups)
  needs.program("bash")
  local bin <close> = support.directory()
  local tools = {
    ["os-release"] = machine.release,
    id = "echo " .. (machine.uid or 0),
    sudo = 'echo "[sudo]" >&2; "$@"',
    ["apt-get"] = 'echo "[apt-get] $*" >&2',
    ["apt-cache"] = [[shift; for p; do echo "$p:"; [ $p = bpftool ] || echo " Candidate: 1"; done]],
    ["dpkg-query"] = ([[for p; do case " %s " in *" $p "*) ;; *) echo "installed $p"; esac; done]])
      :format(machine.lacks or ""),
  }
  for name, text in pairs(tools) do
    assert(io.open(bin.path .. "/" .. name, "w")):write("#!/bin/sh\n", text, "\n"):close()
  end
  local output, status = support.shell(("B=%s; chmod +x $B/*; OS_RELEASE=$B/os-release"
    .. " PATH=$B:$PATH scripts/packages.sh %s"):format(bin.path, groups))
  assert.equal(0, status, output)
  return output
end

describe("installing packages", function()
  it("does nothing when nothing is missing", function()
    assert.equal("", on_machine({ release = "ID=debian" }, "build test"))
  end)

  it("names what is missing, then installs only that", function()
    local output = on_machine({ release = "ID=debian", lacks = "libbpf-dev lua5.4 clang" }, "build")
    assert.matches("^Installing with apt%-get: lua5.4 libbpf%-dev\n", output)
    support.contains(output, "install --no-install-recommends lua5.4 libbpf-dev\n")
    assert.not_matches("sudo", output)
  end)

  it("uses sudo for a user who is not root", function()
    local output = on_machine({ release = "ID=pop ID_LIKE='ubuntu debian'", uid = 1000,
      lacks = "clang" }, "test")
    assert.matches("%[sudo%]\n%[apt%-get%][^\n]* install [^\n]*clang\n", output)
  end)

  it("goes without an optional package that the distribution does not offer", function()
    assert.equal("", on_machine({ release = "ID=ubuntu", lacks = "bpftool" }, "test"))
    local output = on_machine({ release = "ID=ubuntu", lacks = "bpftool tmux" }, "test")
    support.contains(output, "--no-install-recommends tmux\n")
  end)

  it("only names the packages on other distributions", function()
    local output = on_machine({ release = "ID=rocky ID_LIKE=fedora", lacks = "gcc" }, "build")
    support.contains(output, "libbpf-devel")
    assert.not_matches("apt%-get", output)
    support.contains(on_machine({ release = "ID=other" }, "build test"), "libbpf 1.1", "busted")
  end)
end)
