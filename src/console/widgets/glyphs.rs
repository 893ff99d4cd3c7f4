//! ASCII mode. It rewrites the finished frame, so no view has to handle it.

use ratatui::buffer::Buffer;

const STAND_INS: [(&str, char); 20] = [
    ("─–", '-'),
    ("━▄▅", '='),
    ("═≈", '~'),
    ("│┃‖", '|'),
    ("╭╮╰╯├┤┬┴┼", '+'),
    ("▁", '_'),
    ("▂▃·…┊╌", '.'),
    ("▆▇█▪", '#'),
    ("╍", ':'),
    ("▌►→▸", '>'),
    ("◄←", '<'),
    ("▼↓▾", 'v'),
    ("↑", '^'),
    ("▲", '!'),
    ("◆", '*'),
    ("●•", 'o'),
    ("○◇", '-'),
    ("↻", '@'),
    ("×", 'x'),
    ("⚑", 'B'),
];

pub fn to_ascii(buffer: &mut Buffer) {
    for cell in buffer.content.iter_mut().filter(|cell| !cell.symbol().is_ascii()) {
        let stand_in = STAND_INS.iter().find(|(glyphs, _)| glyphs.contains(cell.symbol()));
        cell.set_char(stand_in.map_or('?', |(_, ascii)| *ascii));
    }
}
