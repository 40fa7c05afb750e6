"""NetFlow v5 and v9, IPFIX and sFlow v5: datagrams in, FlowBatch out."""
