create table t(a, b);
create index tb on t(b);
with recursive n(i) as (select 1 union all select i + 1 from n limit 20000000)
insert into t select i, hex(randomblob(8)) from n;
