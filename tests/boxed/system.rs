//! What programs find of the system and of git in a box, compared with outside.
