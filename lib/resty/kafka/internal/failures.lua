-- Brings async producers' failures to `error_handle`. One timer does it for the whole worker, and
-- only while such producers have messages on their way.

local ffi = require "ffi"
local Waiter = require "resty.kafka.internal.waiter"
local native = require "resty.kafka.internal.native"
local router = require "resty.kafka.internal.router"
local watchdog = require "resty.kafka.internal.watchdog"

local C = ffi.C

-- A timer's memory is freed only when it ends, so it hands over to another after this many turns.
local TURNS = 60

local _M = {}

local watched = {}
local waiter, in_charge

---Calls `error_handle`, or logs, as `failure` describes.
---@param producer resty.kafka.Producer
---@param failure table
function _M.report(producer, failure)
    local topic, partition, err = failure.topic, failure.partition, failure.error
    if not producer.error_handle then
        return ngx.log(ngx.ERR, "buffered messages send to kafka err: ", err, ", retryable: ",
                       failure.retryable, ", topic: ", (topic:gsub("%c", "?")),
                       ", partition_id: ", partition, ", length: ", failure.index / 2)
    end

    local ok, raised = pcall(producer.error_handle, topic, partition, failure.queue, failure.index,
                             err, failure.retryable)
    if not ok then
        ngx.log(ngx.ERR, "failed to callback error_handle: ", tostring(raised))
    end
end

-- Returns whether more may come.
local function drain(producer, timer)
    local status = C.ngx_kafka_poll(producer._queue.sender)
    while status == native.PARTIAL do
        local failure = native.reply()
        router.forget(producer, failure.topic)
        timer.seen_at = ngx.now()
        _M.report(producer, failure)
        status = C.ngx_kafka_poll(producer._queue.sender)
    end
    return status == native.PENDING
end

local function take_turn(timer)
    local producers = {}
    for producer in pairs(watched) do
        producers[#producers + 1] = producer
    end
    for _, producer in ipairs(producers) do
        timer.handling = producer
        watched[producer] = drain(producer, timer) or nil
    end
    timer.handling, timer.seen_at = nil, ngx.now()
    if next(watched) then
        waiter.semaphore:wait(1)
    end
end

local function has_timer()
    return in_charge and ngx.now() < in_charge.seen_at + watchdog.LOST_AFTER
end

local start

local function run(_, timer)
    timer.thread = coroutine.running()
    local turns = 0
    while in_charge == timer and next(watched) do
        take_turn(timer)
        turns = turns + 1
        if turns % TURNS == 0 then
            start()
        end
    end
    in_charge = in_charge ~= timer and in_charge or nil
end

function start()
    local timer = { seen_at = ngx.now() }
    local ok, err = ngx.timer.at(0, run, timer)
    if not ok then
        ngx.log(ngx.ERR, "failed to create timer_at timer, err:", err)
    end
    in_charge = (ok or not has_timer()) and timer or in_charge
end

local function revive()
    if next(watched) and not has_timer() then
        start()
    end
end

---The waiter that native code wakes when a producer has a failure.
---@return number handle
function _M.waiter()
    waiter = waiter or Waiter.acquire()
    watchdog.add(_M, revive)
    return waiter.handle
end

---@param producer resty.kafka.Producer one with the waiter, and messages on their way
function _M.watch(producer)
    watched[producer] = true
    if not has_timer() then
        start()
    end
end

---Handles the failures that have come, and waits for a call that the timer has under way.
---@param producer resty.kafka.Producer
function _M.catch_up(producer)
    drain(producer, {})
    while has_timer() and in_charge.handling == producer and in_charge.thread ~= coroutine.running() do
        ngx.sleep(0.001)
    end
end

return _M
