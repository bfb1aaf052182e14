-- lua-resty-kafka's producer.

local Queue = require "resty.kafka.internal.queue"
local Waiter = require "resty.kafka.internal.waiter"
local arguments = require "resty.kafka.internal.arguments"
local client = require "resty.kafka.client"
local copy = require("resty.kafka.internal.options").copy
local registry = require "resty.kafka.internal.registry"
local router = require "resty.kafka.internal.router"
local apisix_ringbuffer = require "resty.kafka.internal.apisix_ringbuffer"
local tally = require "resty.kafka.internal.tally"

local check, optional, record_options = arguments.check, arguments.optional, arguments.record_options
local new_table = require "table.new"
local type = type

-- The options that are read once, since the original has no public field for them.
local FIXED_OPTIONS = {
    "flush_time", "batch_num", "batch_size", "max_buffering", "wait_on_buffer_full", "wait_buffer_timeout",
    "refresh_interval", "compression", "idempotence",
}
-- A configured cluster retries without end, so its callers wait this many seconds at most.
local CLUSTER_TIMEOUT = 10

---Callers may change these fields.
---@class resty.kafka.Producer
---@field client resty.kafka.Client
---@field socket_config resty.kafka.SocketConfig the same table as its client's
---@field async boolean
---@field correlation_id integer
---@field partitioner fun(key: string?, count: integer, correlation_id: integer): integer
---@field error_handle? function
---@field request_timeout number
---@field required_acks integer
---@field max_retry integer
---@field retry_backoff number
local _M = { _VERSION = "0.20" }
local mt = { __index = _M }

local function start_queue(self)
    if ngx.get_phase() == "init" then
        error("an async producer can be made only from init_worker on", 3)
    end
    self._queue = Queue.new(self)
    self.ringbuffer = apisix_ringbuffer.new(self._queue)
    return self._queue
end

---@param broker_list resty.kafka.Broker[]? may be nil with the option `cluster`
---@param options? table
---@param cluster_name? any an async producer is made once for each name
---@return resty.kafka.Producer
function _M.new(_, broker_list, options, cluster_name)
    options = arguments.options(options)
    local name, async = cluster_name or 1, options.producer_type == "async"
    local existing = async and registry.find(name, broker_list, options)
    if existing then
        return existing
    end

    local own_client = client:new(broker_list, options)
    own_client._name = name
    local self = setmetatable({
        client = own_client,
        socket_config = own_client.socket_config,
        async = async,
        correlation_id = 1,
        partitioner = arguments.callback("partitioner", options.partitioner) or router.default_partitioner,
        error_handle = options.error_handle,
        request_timeout = options.request_timeout or 2000,
        required_acks = options.required_acks or (options.idempotence and -1 or 1),
        max_retry = options.max_retry or 3,
        retry_backoff = options.retry_backoff or 100,
        api_version = options.api_version or 1,
        -- Holds the offsets, in the shape in which APISIX looks for its last message.
        sendbuffer = { topics = {} },
        _name = name,
        _options = new_table(0, 16),
        _timeout = options.cluster and CLUSTER_TIMEOUT or nil,
    }, mt)
    copy(self._options, options, FIXED_OPTIONS)
    if async then
        start_queue(self)
        registry.add(name, self)
    end
    return self
end

local function note_offset(self, topic, partition, offset)
    local topics = self.sendbuffer.topics
    topics[topic] = topics[topic] or {}
    local buffer = topics[topic][partition] or { offset = 0, queue = {} }
    topics[topic][partition] = buffer
    buffer.offset = offset and offset + 1 or buffer.offset
    return buffer
end

local function note_queues_offsets(self)
    if self._queue then
        for _, entry in ipairs(self._queue:take_offsets()) do
            note_offset(self, entry[1], entry[2], entry[3])
        end
    end
end

local function deliver(self, session, partition, timestamp, topic, key, message, headers)
    local waiter = Waiter.acquire()
    local status = session:send(waiter.handle, partition, timestamp, topic, key or "", message, headers)
    local delivery, failure = waiter:finish(status, self._timeout)
    if failure and failure.retryable ~= false then
        router.forget(self, topic)
    end
    return delivery, failure
end

local function send_sync(self, partition, timestamp, topic, key, message, headers)
    local is_known, code = router.learn(self, topic)
    if not is_known then
        tally.refusal(self.client, tally.missing_topic(self.client, topic, code))
        return nil, "not found topic"
    end
    if partition < 0 then
        local err
        partition, err = router.choose(self, topic, key)
        if not partition then
            tally.refusal(self.client, "unknown_topic")
            if err then
                return nil, err
            end
            return nil, "not found partition", true
        end
    end
    router.advance(self)

    local session = router.session(self)
    local delivery, failure = deliver(self, session, partition, timestamp, topic, key, message, headers)
    if failure and failure.retryable and not failure.maybe_written then
        session = router.other_session(self, topic, session)
        if session then
            delivery, failure = deliver(self, session, partition, timestamp, topic, key, message, headers)
        end
    end
    -- A producer that has been async may have older offsets, which must not replace this one.
    note_queues_offsets(self)
    note_offset(self, topic, partition, delivery and delivery.offset).queue[2] = message
    if delivery then
        return (delivery.offset or -1LL) + 1
    end
    return nil, failure.error, failure.retryable
end

---A sync producer returns the record's offset plus one; an async one, true once it is queued.
---@param topic string
---@param key string|false|nil
---@param message string
---@param options? { headers?: table, timestamp?: number, partition?: integer }
---@return ffi.cdata*|true|nil
---@return string? error
---@return boolean? retryable
function _M.send(self, topic, key, message, options)
    check("topic", topic, "string")
    optional("key", key, "string")
    check("message", message, "string")
    -- The original takes no fourth argument, so a call such as `gsub` may leave anything there.
    local partition, timestamp, headers = record_options(type(options) == "table" and options or nil)

    if not self.async then
        Waiter.require_yieldable("a sync producer's send")
        return send_sync(self, partition, timestamp, topic, key, message, headers)
    end

    local queue = self._queue or start_queue(self)
    local ok, err = queue:add(partition, timestamp, topic, key, message, headers)
    if ok then
        if self.ringbuffer.size > 0 then
            apisix_ringbuffer.show(self.ringbuffer, topic, key, message)
        end
        return true
    elseif err == Queue.OVERFLOW and queue.wait_timeout then
        Waiter.require_yieldable("send with wait_on_buffer_full")
        return queue:add_patiently(partition, timestamp, topic, key, message, headers)
    end
    return nil, err
end

---Waits until every message sent so far is delivered, or has been given to `error_handle`.
---@return true? is_over nil only when a configured cluster takes too long
---@return string? error
function _M.flush(self)
    local queue = self._queue
    if not queue or (not Waiter.can_yield() and select(2, queue:count()) == 0) then
        return true
    end
    Waiter.require_yieldable("flush")
    return queue:flush(self._timeout)
end

---Each partition's last acknowledged offset plus one, and their sum.
---@return ffi.cdata*|0 sum
---@return table<string, table<integer, ffi.cdata*|0>> details
function _M.offset(self)
    note_queues_offsets(self)
    local sum, details = 0, {}
    for topic, buffers in pairs(self.sendbuffer.topics) do
        details[topic] = {}
        for partition, buffer in pairs(buffers) do
            sum, details[topic][partition] = sum + buffer.offset, buffer.offset
        end
    end
    return sum, details
end

return _M
