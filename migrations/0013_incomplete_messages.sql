-- Why a message was cut short: cancelled, length or content_filter.
ALTER TABLE messages ADD COLUMN incomplete text;
