-- Brokers that are slow, or are not who they say.

local client = require "resty.kafka.client"
local producer = require "resty.kafka.producer"
local t = require "support"

local cases = {}

function cases.socket_timeout_starts_again_as_a_fetchs_bytes_arrive()
    local subject = t.consumer("sink", { socket_timeout = 2000 })
    subject.client:fetch_metadata("racks")[0] = t.brokers("trickle")[1]
    local seconds = t.time(function() t.equal(assert(subject:fetch("racks", 0, 0)).records, {}) end)
    assert(seconds > 2.5, seconds)
end

function cases.nothing_happens_before_its_default_time()
    local waits = {
        { 3, function() t.equal({ t.sync("sink"):send("mute-topic", "key", "") }, { nil, "timeout" }) end },
        { 2 * 0.08, function() t.sync("sink", { client_id = "other" }):send("error-19-t", "key", "") end },
        { 1, function()
            local subject = producer:new(t.brokers("sink"), { producer_type = "async" })
            subject:send("any", "key", "")
            t.wait_for(function() return subject:offset() ~= 0 end)
        end },
        { 5, function()
            local subject = t.async("sink", { max_buffering = 1, wait_on_buffer_full = true })
            subject:send("any", "key", "")
            t.equal({ subject:send("any", "key", "") }, { nil, "buffer overflow timeout" })
        end },
    }
    t.together(#waits, function(index)
        local least, seconds = waits[index][1], t.time(waits[index][2])
        assert(seconds > least * 0.9, seconds .. " instead of " .. least)
    end)
end

function cases.a_scram_server_with_a_wrong_signature_is_sent_nothing()
    local brokers = t.brokers("fake", { mechanism = "SCRAM-SHA-256", user = "user", password = "secret" })
    t.equal({ producer:new(brokers):send("any", "key", "") }, { nil, "not found topic" })
    local line = "failed to do SCRAM-SHA-256 auth with 127.0.0.1:%s: its signature is wrong"
    t.logged("info", line:format(t.facts.fake))
end

function cases.a_broker_has_its_rack()
    t.equal(client:new(t.brokers("fake")):fetch_metadata("any")[0].rack, "r1")
end

return cases
