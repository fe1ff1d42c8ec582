asyncapi: 3.0.0
info:
  title: Faceleaf
  version: 0.2.0
  description: >-
    A worker for 1:N face search, seen from the worker's side. A record's value is JSON or msgpack, with the same
    structure in both. What the worker sends is in the encoding of the record that caused it, or else JSON.
    Keys are optional.
defaultContentType: application/json

servers:
  local:
    host: 127.0.0.1:9092
    protocol: kafka
    description: What `faceleaf local` starts.

channels:
  events:
    address: "{gallery}.events"
    description: Changes to the gallery.
    parameters:
      gallery: {$ref: "#/components/parameters/gallery"}
    messages:
      event: {$ref: "#/components/messages/event"}
  search:
    address: "{gallery}.search"
    description: Searches and listings.
    parameters:
      gallery: {$ref: "#/components/parameters/gallery"}
    messages:
      request: {$ref: "#/components/messages/request"}
  replies:
    address: "{gallery}.replies"
    description: Replies. A request may name another topic whose name starts with this one and a dot.
    parameters:
      gallery: {$ref: "#/components/parameters/gallery"}
    messages:
      reply: {$ref: "#/components/messages/reply"}
  rejected:
    address: "{gallery}.rejected"
    description: Refused events and sightings.
    parameters:
      gallery: {$ref: "#/components/parameters/gallery"}
    messages:
      rejection: {$ref: "#/components/messages/rejection"}
  sightings:
    address: "{gallery}.sightings"
    description: Faces to check against the watchlists, and cameras' heartbeats.
    parameters:
      gallery: {$ref: "#/components/parameters/gallery"}
    messages:
      sighting: {$ref: "#/components/messages/sighting"}
  alerts:
    address: "{gallery}.alerts"
    description: Watched people who were seen.
    parameters:
      gallery: {$ref: "#/components/parameters/gallery"}
    messages:
      alert: {$ref: "#/components/messages/alert"}
  settings:
    address: "{gallery}.settings"
    description: Each change of the gallery's settings, kept for good. The last record is in force. Only Faceleaf writes it.
    parameters:
      gallery: {$ref: "#/components/parameters/gallery"}
    messages:
      change:
        payload: {$ref: settings.json}
  erasures:
    address: "{gallery}.erasures"
    description: Salted hashes of erased faces, kept for good. Its format is internal, and only workers and backups read it.
    parameters:
      gallery: {$ref: "#/components/parameters/gallery"}
    messages:
      hash:
        contentType: application/octet-stream
  audit:
    address: "{gallery}.audit"
    description: Which gateway key searched, viewed, changed or erased what. It is AuditRecord in the gateway's /openapi.json.
    parameters:
      gallery: {$ref: "#/components/parameters/gallery"}
    messages:
      record:
        contentType: application/json

operations:
  applyEvents:
    action: receive
    channel: {$ref: "#/channels/events"}
  answerRequests:
    action: receive
    channel: {$ref: "#/channels/search"}
    reply:
      channel: {$ref: "#/channels/replies"}
  reportRejections:
    action: send
    channel: {$ref: "#/channels/rejected"}
  checkSightings:
    action: receive
    channel: {$ref: "#/channels/sightings"}
  raiseAlerts:
    action: send
    channel: {$ref: "#/channels/alerts"}
  recoverSettings:
    action: receive
    channel: {$ref: "#/channels/settings"}
  recordErasures:
    action: send
    channel: {$ref: "#/channels/erasures"}

components:
  parameters:
    gallery:
      description: The gallery's name, in lower-case letters, digits and hyphens.
      default: faces
  correlationIds:
    header:
      location: $message.header#/kafka_correlationId
  schemas:
    correlationId:
      description: Any bytes. They come back unchanged on the reply, rejection or alert that the record causes.
      type: string
      format: binary
    correlated:
      type: object
      properties:
        kafka_correlationId: {$ref: "#/components/schemas/correlationId"}
    addressed:
      type: object
      properties:
        kafka_correlationId: {$ref: "#/components/schemas/correlationId"}
        kafka_replyTopic:
          description: UTF-8. The gallery's reply topic, which is the default, or an existing topic under it.
          type: string
        kafka_replyPartition:
          description: Four bytes, big-endian. Without it, the reply goes to any partition.
          type: string
          format: binary
  messages:
    event:
      headers: {$ref: "#/components/schemas/correlated"}
      correlationId: {$ref: "#/components/correlationIds/header"}
      payload: {$ref: event.json}
    request:
      headers: {$ref: "#/components/schemas/addressed"}
      correlationId: {$ref: "#/components/correlationIds/header"}
      payload: {$ref: request.json}
    reply:
      headers: {$ref: "#/components/schemas/correlated"}
      correlationId: {$ref: "#/components/correlationIds/header"}
      payload: {$ref: reply.json}
    rejection:
      headers: {$ref: "#/components/schemas/correlated"}
      correlationId: {$ref: "#/components/correlationIds/header"}
      payload: {$ref: rejection.json}
    sighting:
      headers: {$ref: "#/components/schemas/correlated"}
      correlationId: {$ref: "#/components/correlationIds/header"}
      payload: {$ref: sighting.json}
    alert:
      headers: {$ref: "#/components/schemas/correlated"}
      correlationId: {$ref: "#/components/correlationIds/header"}
      payload: {$ref: alert.json}
