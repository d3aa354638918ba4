local needs = require "spec.support.needs"
local support = require "spec.support"

describe("a script's locale", function()
  -- Turkish has it all: a decimal comma, an order of its own, and an "i" whose capital is not "I".
  it("changes nothing in the library, and holds in the script's own functions", function()
    needs.bpf()
    needs.tracepoints()
    needs.program("clang")
    local directory <close> = support.directory()
    local _, status = support.shell(("localedef -i tr_TR -f ISO-8859-9 %s/tr_TR"):format(directory.path))
    needs.that(status == 0, "localedef and the sources of locales")
    local function tour(locale)
      return support.shell(("LOCPATH=%s %s spec/robust/locale_tour.lua %s")
        :format(directory.path, support.LUA, locale))
    end
    local expected, code = tour("C")
    assert(code == 0, expected)
    support.contains(expected, "60.5\ttrue\tnil\tsignal\t2", 'ratio="0.5"', "0.0 seconds", "every 0.5 s")
    assert.equal(expected, (tour("tr_TR")))
  end)
end)
