-- A hash of where a connection leads, which an approval copies as it is asked. A call is sent only
-- while the two are equal. It is null until an admin gives the connection another address, so the
-- requests that wait now hold until then.
ALTER TABLE connections ADD destination text;
ALTER TABLE approvals ADD destination text;
