-- Runs a property on seeded random cases: a fixed number by default, or for
-- PERFBPF_PROPERTY_SECONDS. Each case has a seed of its own, which PERFBPF_SEED replays first.
local property = {}

function property.pick(list)
  return list[math.random(#list)]
end

function property.chance(share)
  return math.random() < share
end

--- Inserts, drops, repeats or swaps a few pieces of the text.
function property.mutate(text, fragments)
  for _ = 1, math.random(4) do
    local first = math.random(#text + 1)
    local last = math.min(#text, first + math.random(0, 6) - 1)
    local piece = text:sub(first, last)
    local replacement = property.pick {
      "", piece:rep(math.random(2, 40)), piece:reverse(), string.char(math.random(0, 255)),
      property.pick(fragments), piece .. property.pick(fragments),
    }
    text = text:sub(1, first - 1) .. replacement .. text:sub(last + 1)
  end
  return text
end

--- `generate` gives a case, which is a string and whatever else `check` needs.
function property.check(cases, generate, check)
  local seconds = tonumber(os.getenv("PERFBPF_PROPERTY_SECONDS") or "")
  local first = math.tointeger(tonumber(os.getenv("PERFBPF_SEED") or "1"))
  local seed, deadline = first, os.time() + (seconds or 0)
  cases = os.getenv("PERFBPF_EMULATED") and cases // 10 or cases
  while seconds and os.time() < deadline or not seconds and seed < first + cases do
    math.randomseed(seed)
    local text, expected = generate()
    local held, problem = pcall(check, text, expected)
    if not held then
      error(("PERFBPF_SEED=%d fails on %q: %s"):format(seed, text, tostring(problem)), 0)
    end
    seed = seed + 1
  end
  if seconds then
    print(("%d cases from seed %d"):format(seed - first, first))
  end
end

return property
