<!-- For /etc/clickhouse-server/config.d/. No erasure reaches the server's logs, so they must keep little. -->
<clickhouse>
    <!-- At the default level, trace, the messages quote the ids and names that queries look for. -->
    <logger>
        <level>warning</level>
        <size>100M</size>
        <count>3</count>
    </logger>
    <text_log remove="remove"/>
    <opentelemetry_span_log remove="remove"/>
    <processors_profile_log remove="remove"/>

    <!-- gesa keeps its own queries out of these, but people's queries of its tables are logged. -->
    <query_log>
        <ttl>event_date + INTERVAL 7 DAY DELETE</ttl>
    </query_log>
    <query_thread_log>
        <ttl>event_date + INTERVAL 7 DAY DELETE</ttl>
    </query_thread_log>
    <query_views_log>
        <ttl>event_date + INTERVAL 7 DAY DELETE</ttl>
    </query_views_log>
    <error_log>
        <ttl>event_date + INTERVAL 7 DAY DELETE</ttl>
    </error_log>
    <part_log>
        <ttl>event_date + INTERVAL 7 DAY DELETE</ttl>
    </part_log>
</clickhouse>
