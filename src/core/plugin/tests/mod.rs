mod addresses;
mod create_pool;
mod delivery;
mod diagnosis;
mod limits;
mod moves;
mod serving;
mod verbatim;
